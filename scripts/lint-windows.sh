#!/usr/bin/env bash
# Checks what only a Windows build compiles with clang-tidy, and then all of the libraries and the
# command with clang-cl. Needs build/windows to be configured.
set -euo pipefail
cd "$(dirname "$0")/.."

run-clang-tidy -quiet -p build/windows -extra-arg=-Wno-unused-command-line-argument \
    -extra-arg=-Qunused-arguments '/(windows|d3d12)[/.](.*\.)?c$'
