#!/usr/bin/env bash
# Builds the Debian package, and prints its path. Needs cargo-deb, dpkg-dev and binutils.
#
#   deploy/build-deb.sh        builds the release binaries, and packages them
#   deploy/build-deb.sh DIR    packages the tpo and tp-worker that are already in DIR
set -euo pipefail
binaries=${1:+$(realpath "$1")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ -z $binaries ]]; then
    cargo build --locked --release --package tpo --bins
    binaries=${CARGO_TARGET_DIR:-target}/release
fi

# [package.metadata.deb] in Cargo.toml takes the generated files from here.
stage=target/deb-files
rm -rf "$stage"
install -D --strip --target-directory "$stage" "$binaries/tpo" "$binaries/tp-worker"
"$stage/tpo" man "$stage/man"
gzip -9 --no-name "$stage"/man/*
for shell in bash zsh fish; do
    "$stage/tpo" completions "$shell" >"$stage/tpo.$shell"
done

cargo deb --package tpo --no-build --no-strip
