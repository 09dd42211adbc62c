package testenv

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// StartRedis starts an empty Redis that keeps nothing on disk. The arguments, such
// as "--requirepass", "secret", follow the defaults and so override them.
func StartRedis(t T, args ...string) *Process {
	t.Helper()
	return StartRedisProgram(t, "redis-server", args...)
}

var redisReady = regexp.MustCompile(`[Rr]eady to accept connections|Sentinel ID is`)

// StartRedisProgram is like StartRedis for redis-server or valkey-server, optionally with "--sentinel" in args. The
// server gets its own config file, which Sentinel requires. A Cluster node needs a "--cluster-port" from ReservePort.
func StartRedisProgram(t T, program string, args ...string) *Process {
	t.Helper()
	port := ReservePort(t)
	dir := CreateSite(t, map[string]string{
		"redis.conf": "bind 127.0.0.1\nport " + strconv.Itoa(port) + "\nsave \"\"\n",
	})
	return StartProcess(t, Command{
		Program: program,
		Args:    append([]string{filepath.Join(dir, "redis.conf")}, args...),
		Dir:     dir,
		Addr:    formatLoopbackAddr(port),
		Ready:   redisReady.MatchString,
	})
}

// StartMemcached starts an empty memcached, with any further arguments.
func StartMemcached(t T, args ...string) *Process {
	t.Helper()
	port := ReservePort(t)
	defaults := []string{"--listen=127.0.0.1", "--port=" + strconv.Itoa(port)}
	if os.Geteuid() == 0 {
		defaults = append(defaults, "--user=root")
	}
	return StartProcess(t, Command{Program: "memcached", Args: append(defaults, args...), Addr: formatLoopbackAddr(port)})
}

// PHPOptions describes a PHP-FPM pool. The zero value is four workers on a unix socket.
type PHPOptions struct {
	TCP     bool
	Workers int
	Pool    string // further lines for the pool, such as "php_admin_value[post_max_size] = 1G"
}

const phpConfig = `[global]
error_log = /dev/stderr
[test]
listen = %s
listen.backlog = 4096
pm = static
pm.max_children = %d
catch_workers_output = yes
php_value[session.save_path] = %s
%s
`

// StartPHPFPM starts a PHP-FPM that runs any requested script, as the test's
// user. Its Addr is in the form that the gateway's and nginx's configs take.
func StartPHPFPM(t T, options PHPOptions) *Process {
	t.Helper()
	dir := CreateTempDir(t)
	addr := "unix:" + filepath.Join(dir, "php.sock")
	if options.TCP {
		addr = ReserveAddr(t)
	}
	config := filepath.Join(dir, "php-fpm.conf")
	WriteFile(t, config, fmt.Sprintf(phpConfig, strings.TrimPrefix(addr, "unix:"), cmp.Or(options.Workers, 4), dir, options.Pool))
	return StartProcess(t, Command{
		Program: "php-fpm",
		Args:    []string{"--nodaemonize", "--allow-to-run-as-root", "--fpm-config", config},
		Dir:     dir,
		Addr:    addr,
		Ready:   func(output string) bool { return strings.Contains(output, "ready to handle connections") },
	})
}

// NginxOptions holds directives for each level of nginx's config.
type NginxOptions struct {
	Main   string // such as load_module and worker_processes
	HTTP   string // such as upstream and limit_req_zone
	Server string // for the server that listens on Addr
}

const nginxConfig = `%s
daemon off;
pid nginx.pid;
worker_rlimit_nofile 16384;
events { worker_connections 8192; }
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	%s
	server {
		listen %s backlog=4096;
		%s
	}
}
`

// StartNginx starts an nginx with one server, which has these directives in addition to listen.
func StartNginx(t T, server string) *Process {
	t.Helper()
	return StartNginxWith(t, NginxOptions{Server: server})
}

// StartNginxWith is like StartNginx, with directives outside the server too. Relative paths start at its Dir.
func StartNginxWith(t T, options NginxOptions) *Process {
	t.Helper()
	if os.Geteuid() == 0 {
		options.Main += "\nuser root;" // Otherwise the workers could not open the test's files and sockets.
	}
	addr := ReserveAddr(t)
	dir := CreateSite(t, map[string]string{
		"nginx.conf": fmt.Sprintf(nginxConfig, options.Main, options.HTTP, addr, options.Server),
	})
	return StartProcess(t, Command{
		Program: "nginx",
		Args:    []string{"-p", dir, "-c", "nginx.conf", "-e", "stderr"},
		Dir:     dir,
		Addr:    addr,
	})
}
