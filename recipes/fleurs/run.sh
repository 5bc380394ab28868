#!/usr/bin/env bash
# Train and test on FLEURS. Usage: run.sh FOLDER [--languages a,b] [--sizes TRAIN TEST]
# RECIPE, EXTRAS and EXP change what runs and where: RECIPE=neural run.sh FOLDER
set -euo pipefail
exp=${EXP:-exp/fleurs}
source "$(dirname "$0")/../environment.sh"

python -m lidframe_recipes.splits "${1:?name the downloaded folder}" "$exp/data" "${@:2}"
lidframe run "${RECIPE:-gsv-svm}" --train "$exp/data/train.tsv" --test "$exp/data/test.tsv" --exp "$exp"
