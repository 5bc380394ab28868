#!/usr/bin/env bash
# Installs lidframe and its test tools, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
EXTRAS=test source recipes/environment.sh

python -m pytest --numprocesses auto --maxprocesses 4 -m "not downloads" "$@"
