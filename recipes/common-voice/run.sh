#!/usr/bin/env bash
# Train and test on Common Voice. Usage: run.sh DIRECTORY [--languages a,b] [--sizes TRAIN TEST]
# RECIPE, EXTRAS and EXP change what runs and where: RECIPE=neural run.sh DIRECTORY
set -euo pipefail
exp=${EXP:-exp/common-voice}
source "$(dirname "$0")/../environment.sh"

python -m lidframe_recipes.splits "${1:?name the downloaded directory}" "$exp/data" "${@:2}"
lidframe run "${RECIPE:-gsv-svm}" --train "$exp/data/train.tsv" --test "$exp/data/test.tsv" --exp "$exp"
