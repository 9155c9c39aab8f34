#!/usr/bin/env bash
# This is the image's entry point, and its arguments are those of `tritone serve`.
# Every cache is under HOME, so it first checks that it can write there.
set -euo pipefail
if [[ ! -d $HOME || ! -w $HOME ]]; then
    echo "tritone: user $EUID cannot write to the cache $HOME: mount a named volume there, or a folder that it owns" >&2
    exit 1
fi
exec "$(dirname "$0")/tritone" serve --host 0.0.0.0 "$@"
