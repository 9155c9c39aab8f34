#!/usr/bin/env bash
# Usage: install.sh PREFIX EXTRA
# It installs this checkout, and the image's scripts, into a new environment of `python3`.
set -euo pipefail
prefix=${1:?usage: install.sh PREFIX EXTRA} extra=${2:?usage: install.sh PREFIX EXTRA}
deploy=$(cd "$(dirname "$0")" && pwd)

# The environment gets no pip of its own, as Ubuntu ships that in a separate package.
# Triton's Python backend needs numpy 1.
python3 -m venv --without-pip "$prefix"
python3 -m pip --python "$prefix/bin/python" install --no-cache-dir "$(dirname "$deploy")[$extra]" 'numpy<2'
install "$deploy/start.sh" "$deploy/health.sh" "$prefix/bin"
