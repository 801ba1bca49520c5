#!/usr/bin/env bash
# Unpacks another architecture's Debian packages into a folder, leaving the system's own state alone.
# Usage: unpack-foreign-packages.sh ARCHITECTURE FOLDER PACKAGE...
set -euo pipefail
architecture=$1 folder=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/partial"
apt=(apt-get -qq -oAPT::Architecture="$architecture" -oAPT::Architectures="$architecture"
    -oDir::State::Lists="$work" -oDir::Cache="$work" -oAPT::Sandbox::User="$(id -un)")
"${apt[@]}" update
(cd "$work" && "${apt[@]}" download "$@")
mkdir -p "$folder"
for package in "$work"/*.deb; do
    dpkg --extract "$package" "$folder"
done
