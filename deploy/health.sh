#!/usr/bin/env bash
# Usage: health.sh [HOST:PORT]
# It succeeds if the server speaks, or is too busy speaking to others. It fails during a drain.
exec "$(dirname "$0")/tritone" probe --url "${1:-127.0.0.1:8001}" --timeout 20
