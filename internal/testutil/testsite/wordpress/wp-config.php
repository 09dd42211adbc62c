<?php
// A site for tests only: its address follows the request's Host.
$scheme = empty($_SERVER['HTTPS']) ? 'http' : 'https';
$address = $scheme . '://' . ($_SERVER['HTTP_HOST'] ?? 'localhost');

$settings = [
    'DB_HOST' => 'localhost:' . dirname(__DIR__) . '/db.sock',
    'DB_NAME' => 'wordpress',
    'DB_USER' => 'root',
    'DB_PASSWORD' => '',
    'WP_HOME' => $address,
    'WP_SITEURL' => $address,
    'DISABLE_WP_CRON' => true,
    'FS_METHOD' => 'direct',
];
foreach ($settings as $name => $value) {
    define($name, $value);
}
$table_prefix = 'wp_';

// The site reaches nothing outside: no update check, no request to itself, no mail.
require_once ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn () => new WP_Error('offline', 'This site is offline.'));
add_filter('pre_wp_mail', fn () => false);
add_filter('pre_option_show_avatars', fn () => 0);

require_once ABSPATH . 'wp-settings.php';
