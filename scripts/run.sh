#!/usr/bin/env bash
# Usage: run.sh GATEWAY
# Serves examples/site through a private PHP-FPM and the gateway, until Ctrl-C.
set -euo pipefail
gateway=$(realpath "$1")
cd "$(dirname "$0")/.."

config=config.example.yaml
socket=$PWD/.run/php-fpm.sock # The config names it too.

exit_with_error() { echo "run: $*" >&2; exit 1; }

stop_jobs() {
  trap '' INT TERM HUP
  # shellcheck disable=SC2046 # one word per job
  kill $(jobs -p) 2>/dev/null || true
  wait
}

# wait_until COMMAND... succeeds once the command does, and fails if the latest job ends first.
wait_until() {
  until "$@"; do
    kill -0 $! 2>/dev/null || return
    sleep 0.1
  done
}

start_php() {
  local fpm
  fpm=$(compgen -c php-fpm | sort -V | tail -n 1) || exit_with_error "php-fpm is not installed"
  cat >.run/php-fpm.conf <<CONF
[global]
error_log = "$PWD/.run/php-fpm.log"
[example]
listen = "$socket"
listen.backlog = 1024
pm = static
pm.max_children = 8
CONF
  rm -f "$socket"
  "$fpm" --nodaemonize --allow-to-run-as-root --fpm-config .run/php-fpm.conf &
  wait_until test -S "$socket" || exit_with_error "PHP-FPM did not start; see .run/php-fpm.log"
}

start_gateway() {
  : >.run/gateway.log
  STATE_DIRECTORY=.run/state "$gateway" serve -c $config --watch > >(trap '' INT && tee .run/gateway.log) 2>&1 &
  wait_until grep -qw ready .run/gateway.log || exit_with_error "the gateway did not start"
}

print_instructions() {
  local port url dashboard ab
  port=$(sed -n 's/^listen:[^#]*:\([0-9][0-9]*\).*/\1/p' $config)
  url=http://127.0.0.1:${port:-8080}
  dashboard=$(grep -i dashboard .run/gateway.log | grep -om1 'http://[^" ]*') || dashboard="off in $config"
  # An ab that was unpacked without root is on make's PATH only, so the user needs its full path.
  ab=$(command -v ab) && [[ $ab == "${GATEWAY_TOOLS-}"/bin/ab ]] || ab=ab
  cat <<TEXT

  Example site   $url/
  Dashboard      $dashboard
  Try            $ab -n 10000 -c 100 -l $url/api/hello

  Edit the limits in $config: they apply when you save. Ctrl-C stops everything.

TEXT
}

((${#socket} < 104)) || exit_with_error "$socket is too long for a unix socket; move the checkout to a shorter path"
mkdir -p .run
chmod 700 .run
if command -v flock >/dev/null; then
  exec 9>.run/lock
  flock --nonblock 9 || exit_with_error "it is already running in this checkout"
fi

trap stop_jobs EXIT
trap 'exit 0' INT TERM HUP
start_php
start_gateway
print_instructions
wait $!
