#!/usr/bin/env bash
# Builds libtpo, and installs both libraries, the headers, a pkg-config file and a CMake package.
#
#   c/install.sh [PREFIX]    PREFIX is /usr/local by default
#
# LIBDIR is the libraries' directory within PREFIX, by default lib. DESTDIR goes before every path.
# PROFILE=dev makes a debug build. It needs cargo, a C compiler and binutils.
set -euo pipefail
prefix=$(realpath --canonicalize-missing "${1:-/usr/local}")
root=$(realpath --canonicalize-missing "${DESTDIR:-}$prefix")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The soname's number. It rises only if a program that was built earlier would no longer run.
abi=0
libdir=${LIBDIR:-lib}
profile=${PROFILE:-release}
system_libraries="-lpthread -ldl -lm"
version=$(cargo pkgid --locked --package tp-c | sed 's/.*@//')
built=${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}
shared=libtpo.so.$version

cargo build --locked --profile "$profile" --package tp-c

# Rust's archive exposes every symbol in it. One object with only tpo_ visible cannot clash with the
# host's own, even if that has other Rust in it.
if [[ ! $built/libtpo.a -nt $built/libtp_c.a || ! $built/libtpo.a -nt c/install.sh ]]; then
    mapfile -t exports < <(grep -ohP 'extern "C" fn \Ktpo_\w+' c/src/*.rs)
    ld --relocatable --gc-sections --force-group-allocation "${exports[@]/#/--require-defined=}" \
        -o "$built/tpo.o" "$built/libtp_c.a"
    objcopy --wildcard --keep-global-symbol='tpo_*' --strip-debug \
        --remove-section=.llvmbc --remove-section=.llvmcmd "$built/tpo.o"
    # The library's threads outlive its handles, so dlclose must not unmap it.
    # shellcheck disable=SC2086
    "${CC:-cc}" -shared -o "$built/libtpo.so" "$built/tpo.o" $system_libraries \
        -Wl,-soname,libtpo.so.$abi,--gc-sections,--no-undefined,-z,nodelete,-z,relro,-z,now,-z,noexecstack
    rm -f "$built/libtpo.a"
    ar crs "$built/libtpo.a" "$built/tpo.o"
fi

install -D --mode 644 --target-directory "$root/include" c/include/*
install -D --mode 644 "$built/libtpo.a" "$root/$libdir/libtpo.a"
install --mode 644 "$built/libtpo.so" "$root/$libdir/$shared"
ln -sf "$shared" "$root/$libdir/libtpo.so.$abi"
ln -sf "libtpo.so.$abi" "$root/$libdir/libtpo.so"

fill() {
    local text
    text=$(<"c/packaging/$1.in")
    text=${text//@PREFIX@/"${prefix// /\\ }"}
    text=${text//@LIBDIR@/"$libdir"}
    text=${text//@UP@/"$(realpath --canonicalize-missing --relative-to "$root/$libdir" "$root")"}
    text=${text//@VERSION@/$version}
    text=${text//@ABI@/$abi}
    install -D --mode 644 <(echo "${text//@LIBRARIES@/$system_libraries}") "$root/$libdir/$2/$1"
}
fill tpo.pc pkgconfig
fill tpo-config.cmake cmake/tpo
fill tpo-config-version.cmake cmake/tpo
