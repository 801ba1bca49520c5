#!/usr/bin/env bash
# Fills the folder $1 with the libraries that a Windows build needs: Jansson, cmocka, libjpeg-turbo
# and libpng, cross-built from Debian's source packages; Debian's own zlib for MinGW; and xxHash,
# which is only a header.
set -euo pipefail

toolchain=$(realpath "$(dirname "$0")/../cmake/mingw-w64.cmake")
mkdir -p "$1"/{include,lib/pkgconfig}
root=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The system's own Debian archive, with lists of our own so that nothing outside changes.
mkdir -p lists/partial
apt-get indextargets --no-release-info --format 'deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(REPO_URI) $(RELEASE) main' \
    'Created-By: Packages' "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | sort -u >sources.list
apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" source --download-only jansson cmocka libjpeg-turbo libpng1.6

cp /usr/include/xxhash.h /usr/x86_64-w64-mingw32/include/{zlib,zconf}.h "$root/include"
cp /usr/x86_64-w64-mingw32/lib/libz.a "$root/lib"
describe() {
    printf 'Name: %s\nDescription: %s\nVersion: 0\nCflags: -I%s\nLibs: %s\n' "$1" "$1" "$root/include" "${2-}" \
        >"$root/lib/pkgconfig/$1.pc"
}
describe libxxhash
describe zlib "-L$root/lib -lz"

build() {
    dpkg-source --extract --no-check "$1"_*.dsc "$1"
    cmake -G Ninja -S "$1" -B "$1.build" --toolchain "$toolchain" -DCMAKE_BUILD_TYPE=MinSizeRel \
        -DCMAKE_C_FLAGS=-D__USE_MINGW_ANSI_STDIO -DCMAKE_INSTALL_PREFIX="$root" -DCMAKE_INSTALL_LIBDIR:PATH=lib "${@:2}"
    cmake --build "$1.build" --target install
}
quietly() {
    "$@" >"$2.log" 2>&1 || { cat "$2.log" && false; }
}
quietly build jansson -DJANSSON_{BUILD_DOCS,EXAMPLES}=OFF -DJANSSON_WITHOUT_TESTS=ON &
quietly build cmocka -DWITH_STATIC_LIB=ON -DWITH_EXAMPLES=OFF
wait $!
quietly build libjpeg-turbo -DENABLE_SHARED=OFF -DWITH_{SIMD,TURBOJPEG}=OFF &
quietly build libpng1.6 -DPNG_{SHARED,EXECUTABLES,TESTS}=OFF -DZLIB_ROOT="$root"
wait $!
rm -r "$root"/{cmake,lib/cmake}
mv "$root"/lib/libcmocka{-static,}.a
rm -r "$root"/lib/libcmocka.dll.a "${root:?}"/bin
