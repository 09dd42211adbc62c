package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// ApacheOptions describes a site that Apache serves with .htaccess files enabled.
type ApacheOptions struct {
	Root string
	// PHP is the address of PHP-FPM. Apache's workers never run as root, so a unix socket needs "listen.mode = 0666".
	PHP        string
	Directives string // further lines for the server config
}

// WordPressHtaccess has the rules that WordPress writes for pretty permalinks.
const WordPressHtaccess = `# BEGIN WordPress
<IfModule mod_rewrite.c>
RewriteEngine On
RewriteRule .* - [E=HTTP_AUTHORIZATION:%{HTTP:Authorization}]
RewriteBase /
RewriteRule ^index\.php$ - [L]
RewriteCond %{REQUEST_FILENAME} !-f
RewriteCond %{REQUEST_FILENAME} !-d
RewriteRule . /index.php [L]
</IfModule>
`

var apacheModules = []string{
	"mpm_event", "access_compat", "alias", "auth_basic", "authn_core", "authn_file", "authz_core", "authz_groupfile", "authz_host",
	"authz_user", "autoindex", "dir", "env", "expires", "headers", "mime", "negotiation", "proxy", "proxy_fcgi", "rewrite", "setenvif",
}

const apacheConfig = `
ServerName localhost
PidFile apache.pid
DefaultRuntimeDir .
ErrorLog "|/bin/cat"
LogLevel crit
TypesConfig mime.types
MaxKeepAliveRequests 0
Listen %[1]s
DocumentRoot %[2]q
DirectoryIndex index.php index.html
<Directory />
	AllowOverride None
	Options FollowSymLinks
</Directory>
<Directory %[2]q>
	AllowOverride All
</Directory>
<FilesMatch "\.php$">
	SetHandler "proxy:%[3]s"
</FilesMatch>
%[4]s
`

// WriteApacheConfig writes the config of an Apache that listens on addr into dir, and returns its path.
func WriteApacheConfig(t T, dir, addr string, options ApacheOptions) string {
	t.Helper()
	var config strings.Builder
	fmt.Fprintf(&config, "ServerRoot %q\n", dir)
	for _, module := range apacheModules {
		fmt.Fprintf(&config, "LoadModule %s_module /usr/lib/apache2/modules/mod_%[1]s.so\n", module)
	}
	if os.Geteuid() == 0 {
		config.WriteString("User #65534\nGroup #65534\n")
	}
	phpURL := "fcgi://" + options.PHP
	if strings.HasPrefix(options.PHP, "unix:") {
		phpURL = options.PHP + "|fcgi://localhost"
	}
	fmt.Fprintf(&config, apacheConfig, addr, options.Root, phpURL, options.Directives)
	WriteFile(t, filepath.Join(dir, "mime.types"), "text/html html\ntext/plain txt\ntext/css css\ntext/javascript js\nimage/png png\nimage/jpeg jpg\nimage/gif gif\nimage/x-icon ico\n")
	WriteFile(t, filepath.Join(dir, "apache.conf"), config.String())
	return filepath.Join(dir, "apache.conf")
}

// StartApache starts Debian's Apache httpd, which passes .php files to PHP-FPM.
func StartApache(t T, options ApacheOptions) *Process {
	t.Helper()
	dir, addr := CreateTempDir(t), ReserveAddr(t)
	return StartProcess(t, Command{Program: "apache2", Args: []string{"-DFOREGROUND", "-f", WriteApacheConfig(t, dir, addr, options)}, Dir: dir, Addr: addr})
}
