#!/usr/bin/env bash
# Usage: package.sh deb|rpm VERSION DIR
# Packs DIR/gateway with the files of packaging/nfpm.yaml into a package in DIR.
set -euo pipefail
format=$1 dist=$(realpath "$3")
cd "$(dirname "$0")/.."

umask 022
STAGING=$(mktemp -d)
trap 'rm -rf "$STAGING"' EXIT
GOARCH=$(go env GOARCH)
export STAGING GOARCH VERSION=$2 MAINTAINER=${DEB_MAINTAINER:-Local build <root@localhost>}

# A cross-compiled binary cannot run here.
run_gateway() {
  if [[ $(go env GOOS)/$GOARCH == $(go env GOHOSTOS)/$(go env GOHOSTARCH) ]]; then
    "$dist/gateway" "$@"
  else
    GOOS='' GOARCH='' go run -pgo=off -ldflags "-X main.version=$VERSION" ./cmd/gateway "$@"
  fi
}

# print_licences NAME DIR fails if DIR has no licence file.
print_licences() {
  local files file
  mapfile -t files < <(find "$2/" -type f -regextype posix-extended -iregex '.*/(licen[cs]e|copying|notice|patents)[^/]*' \
    -not -name '*.go' -not -path '*/testdata/*' "${@:3}" | LC_ALL=C sort)
  ((${#files[@]})) || { echo "package: $1 has no licence file in $2" >&2; return 1; }
  for file in "${files[@]}"; do
    printf '\n======== %s: %s ========\n\n' "$1" "${file#"$2/"}"
    cat "$file"
  done
}

print_third_party_notices() {
  local goroot module
  goroot=$(go env GOROOT)
  echo "The gateway binary contains the following software, under these licences."
  print_licences "Go $(go env GOVERSION)" "$goroot" -not -path "$goroot/*/*"
  go version -m "$dist/gateway" | awk '$1 == "dep" { print $2 "@" $3 }' | while read -r module; do
    print_licences "$module" "$(go list -m -f '{{.Dir}}' "${module%@*}")"
  done
}

cp "$dist/gateway" "$STAGING/"
mkdir "$STAGING/doc"
cp -r --no-preserve=mode ./*.md config.example.yaml docs "$STAGING/doc/"
print_third_party_notices >"$STAGING/doc/THIRD-PARTY-NOTICES"
run_gateway man | gzip -9n >"$STAGING/gateway.1.gz"
for shell in bash zsh fish; do
  run_gateway completion $shell >"$STAGING/completion.$shell"
done
sed 's#/run/php/php-fpm.sock#/run/php-fpm/www.sock#' packaging/linux/gateway.yaml >"$STAGING/rpm.yaml"

[[ $GOARCH != arm ]] || GOARCH=arm7 # nfpm's name for armhf
nfpm package --config packaging/nfpm.yaml --packager "$format" --target "$dist/"
