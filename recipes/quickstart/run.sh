#!/usr/bin/env bash
# Installs lidframe, trains on the bundled synthetic speech, evaluates, and identifies three clips.
set -euo pipefail
here=$(dirname "$0")
source "$here/../environment.sh"

lidframe run quickstart --exp exp/quickstart "$@"
lidframe identify --model exp/quickstart/model.lid "$here"/corpus/test/{en,es,de}-000.ogg
