#!/usr/bin/env bash
# Usage: fuzz.sh DURATION
# Runs every fuzz test in turn, since `go test -fuzz` takes one at a time.
set -euo pipefail
cd "$(dirname "$0")/.."
grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=: read -r file declaration; do
  package=$(dirname "$file") name=${declaration#func }
  echo "== $package $name"
  go test -run '^$' -fuzz "^$name\$" -fuzztime "$1" -fuzzminimizetime 1s "$package" </dev/null
done
