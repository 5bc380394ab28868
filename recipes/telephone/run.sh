#!/usr/bin/env bash
# Real telephone speech from Debian's asterisk-core-sounds-*-wav. Usage: run.sh [--sounds DIRECTORY]
set -euo pipefail
here=$(dirname "$0") exp=${EXP:-exp/telephone}
source "$here/../environment.sh"

python "$here/prepare.py" "$exp/prompts.tsv" "$@"
lidframe run "${RECIPE:-gsv-svm}" --train "$exp/prompts.tsv" --exp "$exp"
