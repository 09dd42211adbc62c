<?php
// Responds as the query parameter "do" selects, and otherwise with the request as PHP received it.
switch ($_GET['do'] ?? '') {
case 'status':   http_response_code((int) $_GET['code']); exit('body');
case 'location': header('Location: /next?a=%20'); exit;
case 'cookies':  setcookie('a', '1'); setcookie('b', '2 3', ['path' => '/']); exit;
case 'untyped':  ini_set('default_mimetype', ''); exit('body');
case 'stderr':   error_log('a notice'); echo 'before'; flush(); error_log('another'); exit(' after');
case 'large':    exit(str_repeat('0123456789', 300000));
case 'length':   header('Content-Length: 4'); exit('body');
case 'finish':   echo 'sent'; fastcgi_finish_request(); exit('too late');
case 'header':   header('X-Long: ' . str_repeat('x', 30000)); exit;
case 'sendfile': header('X-Sendfile: /srv/file'); exit;
case 'accel':
    header('X-Accel-Redirect: ' . $_GET['to']);
    header('Content-Type: application/x-report');
    header('Content-Disposition: attachment; filename="r.bin"');
    header('Cache-Control: private');
    header('X-Other: dropped');
    setcookie('seen', '1');
    exit('unsent');
}
$seen = $_SERVER + ['input' => md5(file_get_contents('php://input'))];
unset($seen['REQUEST_TIME'], $seen['REQUEST_TIME_FLOAT'], $seen['argv'], $seen['argc']);
$seen['REMOTE_PORT'] = ctype_digit($seen['REMOTE_PORT']) ? 'a number' : 'no number';
foreach (['get' => $_GET, 'post' => $_POST, 'cookie' => $_COOKIE] as $name => $values) {
    $seen[$name] = json_encode($values);
}
foreach ($_FILES as $name => $file) {
    $seen["file $name"] = $file['name'] . ' ' . md5_file($file['tmp_name']);
}
header('Content-Type: application/x-seen');
echo json_encode($seen);
