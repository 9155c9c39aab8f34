#!/usr/bin/env bash
# health.sh [HOST:PORT]: succeeds if the server speaks, or is too busy speaking to others.
exec "$(dirname "$0")/python" - "${1:-127.0.0.1:8001}" <<'PYTHON'
import sys

from tritone import BusyError, Client, TritoneError

try:
    with Client(sys.argv[1], timeout_s=20) as client:
        sys.exit(0 if client.speak("Ready.", seed=0).audio.any() else "the server made no sound")
except BusyError as error:
    print(error)
except TritoneError as error:
    sys.exit(str(error))
PYTHON
