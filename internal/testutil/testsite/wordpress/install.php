<?php
// Usage: php install.php DIR PASSWORD, where DIR holds db.sock and www.
[, $dir, $password] = $argv;

(new mysqli('localhost', 'root', '', null, null, "$dir/db.sock"))->query('CREATE DATABASE wordpress');

const WP_INSTALLING = true;
require "$dir/www/wp-load.php";
require ABSPATH . 'wp-admin/includes/upgrade.php';

wp_install('Behind the gateway', 'admin', 'admin@example.test', false, '', $password);
$wp_rewrite->set_permalink_structure('/%postname%/');
delete_option('rewrite_rules');
