#!/usr/bin/env bash
# health.sh [HOST:PORT]: succeeds if the server speaks, or is too busy speaking to others. Not while it drains.
exec "$(dirname "$0")/tritone" probe --url "${1:-127.0.0.1:8001}" --timeout 20
