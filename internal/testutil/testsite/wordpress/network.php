<?php
// Usage: php network.php ROOT HOST. The first run makes the site in ROOT the main site
// of a subdirectory network, and the second adds the site /shop/.
[, $root, $host] = $argv;
$_SERVER['HTTP_HOST'] = $host;
$_SERVER['REQUEST_URI'] = '/';

require "$root/wp-load.php";
require ABSPATH . 'wp-admin/includes/upgrade.php';

if (is_multisite()) {
    exit(is_wp_error(wpmu_create_blog($host, '/shop/', 'Shop', 1, ['public' => 1])) ? 1 : 0);
}
foreach (['home', 'siteurl'] as $name) {
    $wpdb->update($wpdb->options, ['option_value' => "http://$host"], ['option_name' => $name]);
}
foreach ($wpdb->tables('ms_global') as $table => $name) {
    $wpdb->$table = $name;
}
install_network();
populate_network(1, $host, 'admin@example.test', 'Network', '/', false);

$constants = "define('MULTISITE', true); define('SUBDOMAIN_INSTALL', false);
define('DOMAIN_CURRENT_SITE', '$host'); define('PATH_CURRENT_SITE', '/');
unset(\$settings['WP_HOME'], \$settings['WP_SITEURL']);\n";
file_put_contents("$root/wp-config.php", str_replace('foreach (', $constants . 'foreach (', file_get_contents("$root/wp-config.php")));
