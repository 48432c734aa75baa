#!/usr/bin/env bash
# Builds the Debian packages libtpo0 and libtpo-dev, and prints their paths. Needs dpkg-dev, and
# whatever install.sh does.
#
#   c/build-deb.sh [DIR]    puts them in DIR, by default target/debian
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
out=$(realpath --canonicalize-missing "${1:-$here/../target/debian}")
stage=$(mktemp --directory)
trap 'rm -rf "$stage"' EXIT
umask 022

libdir=lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
DESTDIR=$stage/dev LIBDIR=$libdir "$here/install.sh" /usr
cd "$stage"
version=$(sed -n 's/^Version: //p' "dev/usr/$libdir/pkgconfig/tpo.pc")-1
soname=$(readlink "dev/usr/$libdir/libtpo.so")
runtime=libtpo${soname##*.}

mkdir -p "$out" debian dev/DEBIAN run/DEBIAN "run/usr/$libdir"
mv "dev/usr/$libdir"/libtpo.so.* "run/usr/$libdir"
install -D --mode 644 --target-directory dev/usr/share/doc/libtpo-dev/examples "$here"/examples/*
echo "activate-noawait ldconfig" >run/DEBIAN/triggers
echo "libtpo ${soname##*.} $runtime (>= $version)" >run/DEBIAN/shlibs
# dpkg-shlibdeps needs this file, even with nothing in it.
touch debian/control
needs=$(dpkg-shlibdeps -O "run/usr/$libdir/$soname" | sed 's/^shlibs:Depends=//')

# Its directory, name, section, dependencies and description.
package() {
    local architecture
    architecture=$(dpkg --print-architecture)
    printf '%s: %s\n' Package "$2" Version "$version" Architecture "$architecture" Multi-Arch same \
        Maintainer "The tpo project" Section "$3" Priority optional Depends "$4" \
        Description "$5" >"$1/DEBIAN/control"
    dpkg-deb --root-owner-group --build "$1" "$out/$2_${version}_$architecture.deb" >/dev/null
    echo "$out/$2_${version}_$architecture.deb"
}
package run "$runtime" libs "$needs" "C client of tpo's streams and bus"
package dev libtpo-dev libdevel "$runtime (= $version)" "C client of tpo's streams and bus: headers and static library"
