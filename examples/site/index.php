<?php
// A small site to try limits on. Every path that is not a file arrives here.

function send_json(int $status, array $data): void
{
    http_response_code($status);
    header('Content-Type: application/json');
    echo json_encode($data), "\n";
}

function handle_login(): void
{
    if ($_SERVER['REQUEST_METHOD'] !== 'POST') {
        header('Allow: POST');
        send_json(405, ['error' => 'send a POST with password=demo']);
    } elseif (($_POST['password'] ?? '') === 'demo') {
        header('Location: /', true, 302);
    } else {
        send_json(401, ['error' => 'wrong password']);
    }
}

switch (explode('?', $_SERVER['REQUEST_URI'])[0]) {
    case '/':
    case '/index.php':
        readfile(__DIR__ . '/home.html');
        break;
    case '/api/hello':
        send_json(200, ['hello' => $_SERVER['REMOTE_ADDR']]);
        break;
    case '/login':
        handle_login();
        break;
    case '/slow':
        usleep(500000);
        send_json(200, ['slept' => 0.5]);
        break;
    default:
        send_json(404, ['error' => 'no such page']);
}
