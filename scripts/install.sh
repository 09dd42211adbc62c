#!/usr/bin/env bash
# Usage: install.sh run|lint|test|package|peers
# Installs what that make target needs and this machine lacks. It uses apt on
# Debian and Ubuntu, and elsewhere says what to install. It starts no service.
set -euo pipefail

tools=${GATEWAY_TOOLS:?run this through make}
mkdir -p "$tools/bin"

# Each list has one line per dependency: a program or an absolute path that exists once it is installed (either may be
# a glob), then the package that provides it.
php='php-fpm* php-fpm'
servers="$php
redis-server redis-server
nginx nginx
ab apache2-utils"
test_dependencies="$servers
gcc gcc
/usr/include/stdio.h libc6-dev
git git
groff groff-base
dpkg-deb dpkg
rpm rpm
setfacl acl
systemd-socket-activate systemd
memcached memcached
redis-cli redis-tools
php php-cli
/usr/lib/php/*/mysqli.so php-mysql
/usr/lib/php/*/xml.so php-xml
/usr/lib/php/*/mbstring.so php-mbstring
/usr/lib/php/*/gd.so php-gd
mariadbd mariadb-server
/usr/share/wordpress/wp-login.php wordpress
apache2 apache2-bin
/usr/share/dokuwiki/doku.php dokuwiki
/usr/share/mediawiki/index.php mediawiki
/usr/share/phpmyadmin/index.php phpmyadmin
/usr/share/php/Illuminate/Foundation php-laravel-framework
/usr/share/php/Symfony/Bundle/FrameworkBundle php-symfony-framework-bundle"
peer_dependencies="$servers
wrk wrk
h2load nghttp2-client
haproxy haproxy
varnishd varnish
apache2 apache2-bin
prlimit util-linux
/usr/lib/nginx/modules/ngx_http_lua_module.so libnginx-mod-http-lua
/usr/share/lua/5.1/nginx/redis.lua lua-nginx-redis"

print_message() { echo "install: $*" >&2; }
exit_with_error() { print_message "$@"; exit 1; }

is_installed() {
  local dir
  [[ $1 == /* ]] && { compgen -G "$1" >/dev/null; return; }
  while read -rd: dir; do
    compgen -G "$dir/$1" >/dev/null && return
  done <<<"$PATH:"
  return 1
}

# list_missing_packages LIST prints the packages of LIST that are not installed.
list_missing_packages() {
  local marker package
  while read -r marker package; do
    is_installed "$marker" || echo "$package"
  done <<<"$1"
}

# can_use_apt may ask for the user's password.
can_use_apt() {
  is_installed apt-get && { ((EUID == 0)) || { is_installed sudo && { sudo -n true 2>/dev/null || sudo -v; }; }; }
}

run_as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_updated=
apt_update() {
  [[ $apt_updated ]] || run_as_root apt-get update -qq || print_message "some package lists could not be fetched"
  apt_updated=yes
}

apt_has_package() {
  can_use_apt && apt_update && [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]
}

# Debian starts a server when it is installed, unless policy-rc.d forbids it. The
# servers are also disabled, so that none appears at the next boot. Nothing is
# removed to resolve a conflict, as MySQL would be for MariaDB.
apt_install() (
  print_message "installing $*"
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'run_as_root rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' | run_as_root install -m 755 /dev/stdin $policy
  fi
  before=$(list_enabled_servers)
  run_as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get install -qq --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 "$@" </dev/null || exit
  for unit in $(comm -13 <(echo "$before") <(list_enabled_servers)); do
    run_as_root systemctl disable --quiet "$unit" || print_message "could not disable $unit"
  done
)

list_enabled_servers() {
  compgen -G '/etc/systemd/system/multi-user.target.wants/*.service' |
    grep -oE '(apache|haproxy|mariadb|memcached|nginx|php|redis|valkey|varnish)[^/]*$' | sort || true
}

install_from_apt() {
  local packages
  mapfile -t packages < <(list_missing_packages "$1")
  ((${#packages[@]})) || return 0
  can_use_apt || exit_with_error "please install these (by their Debian names), then try again: ${packages[*]}"
  apt_update
  apt_install "${packages[@]}"
}

# install_from_go PROGRAM PACKAGE@VERSION builds with at least this module's Go, which a linter needs to read it.
install_from_go() {
  local dir=$tools/$1-${2##*@}
  if [[ ! -x $dir/$1 ]]; then
    print_message "building $2"
    GOTOOLCHAIN=$(go env GOVERSION | cut -d' ' -f1)+auto GOBIN=$dir GOOS='' GOARCH='' go install "$2"
  fi
  ln -sf "$dir/$1" "$tools/bin/$1"
}

# install_from_conda PROGRAM SPEC [FILE] links FILE of the package (default bin/PROGRAM) as PROGRAM.
# It fails if the machine has no micromamba.
install_from_conda() {
  is_installed "$1" && return
  is_installed micromamba || return
  print_message "installing $2 from conda-forge"
  micromamba create --yes --quiet --prefix "$tools/conda/$1" --channel conda-forge "$2" >&2 || return
  ln -sf "$tools/conda/$1/${3:-bin/$1}" "$tools/bin/$1"
}

# install_from_apt_or_conda PROGRAM is for what only some releases package. It fails if neither has it.
install_from_apt_or_conda() {
  is_installed "$1" && return
  if apt_has_package "$1"; then apt_install "$1"; else install_from_conda "$1" "$1"; fi
}

# unpack_package PACKAGE PROGRAM ARGUMENTS needs no root and changes nothing outside
# the tools directory. It unpacks a package there, with the libraries that the machine
# lacks, and puts a script that runs its program on the PATH.
unpack_package() {
  local dir=$tools/unpacked/$1 deb program
  local apt=(apt-get -qq -o "Dir::State::Lists=$dir/lists" -o "Dir::Cache=$dir/cache" -o Debug::NoLocking=1)
  print_message "unpacking $1 in $dir"
  mkdir -p "$dir"/{lists/partial,cache/archives/partial}
  "${apt[@]}" update &>"$dir/apt.log" || print_message "some package lists could not be fetched"
  "${apt[@]}" install --download-only --reinstall --no-install-recommends "$1" &>>"$dir/apt.log" || exit_with_error "please install $1; see $dir/apt.log"
  for deb in "$dir"/cache/archives/*.deb; do
    dpkg-deb --extract "$deb" "$dir/root"
  done
  rm -r "$dir"/{lists,cache}
  program=$(compgen -G "$dir/root/usr/*bin/$2*") || exit_with_error "please install $1"
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q %s "$@"\n' \
    "$(printf '%s:' "$dir"/root/{usr/,}lib/*-linux-*)$dir/root/usr/lib" "$program" "$3" |
    install -m 755 /dev/stdin "$tools/bin/$2"
}

install_for_run() {
  is_installed 'php-fpm*' && is_installed ab && return
  if can_use_apt || ! is_installed apt-get; then
    install_from_apt "$php"$'\n'"ab apache2-utils"
  else
    is_installed 'php-fpm*' || unpack_package php-fpm php-fpm --no-php-ini
    is_installed ab || unpack_package apache2-utils ab ''
  fi
}

# Each release has other themes. The one that its WordPress recommends is the default.
install_wordpress_theme() {
  is_installed '/usr/share/wordpress/wp-content/themes/twenty*' && return
  local theme
  theme=$(apt-cache depends wordpress | grep -om1 'wordpress-theme-[a-z]*') || exit_with_error "please install a WordPress theme"
  install_from_apt "/usr/share/wordpress/wp-content/themes/twenty* $theme"
}

# Ubuntu's package is chromium-browser, which installs a snap.
install_browser() {
  is_installed chromium || is_installed google-chrome || chromium-browser --version &>/dev/null && return
  if apt_has_package chromium; then apt_install chromium; else install_from_apt 'chromium-browser chromium-browser'; fi
  is_installed chromium || chromium-browser --version >/dev/null || exit_with_error "please install Chromium or Google Chrome"
}

# Docker's plugin also runs on its own. Compose 1 imports distutils, which only setuptools still has.
install_compose() {
  is_installed docker-compose && return
  local plugin
  for plugin in /usr/{libexec,lib}/docker/cli-plugins/docker-compose; do
    [[ -x $plugin ]] && ln -sf "$plugin" "$tools/bin/" && return
  done
  install_from_apt 'docker-compose docker-compose'
  docker-compose version &>/dev/null || apt_install python3-setuptools
}

install_for_tests() {
  install_from_apt "$test_dependencies"
  install_wordpress_theme
  install_browser
  install_compose
  install_from_apt_or_conda valkey-server || print_message "the tests will skip Valkey: install valkey-server, or micromamba"
  install_from_go pebble github.com/letsencrypt/pebble/v2/cmd/pebble@v2.10.3
  install_from_go pebble-challtestsrv github.com/letsencrypt/pebble/v2/cmd/pebble-challtestsrv@v2.10.3
}

install_for_peers() {
  install_from_apt "$peer_dependencies"
  # Debian's nginx and Caddy are years old, and it has no Traefik. Its nginx stays, for the Lua module.
  install_from_conda nginx-current 'nginx>=1.30' sbin/nginx || print_message "loadtest will skip the current nginx: install 1.30 or later as nginx-current, or micromamba"
  install_from_conda caddy 'caddy>=2.11' || print_message "loadtest will skip Caddy: install 2.11 or later, or micromamba"
  install_from_conda traefik 'traefik>=3.4' || print_message "loadtest will skip Traefik: install 3.4 or later, or micromamba"
}

case ${1-} in
  run) install_for_run ;;
  lint) install_from_go golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 ;;
  test) install_for_tests ;;
  package) install_from_go nfpm github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 ;;
  peers) install_for_peers ;;
  *) exit_with_error "usage: install.sh run|lint|test|package|peers" ;;
esac
