#!/usr/bin/env bash
# The DFE paper's tables. Usage: run.sh RECORDINGS.tsv [options of prepare.py]
# EXP, WAYS, ORDERS and SUBSETS change where and how much it runs.
set -euo pipefail
here=$(dirname "$0") exp=${EXP:-exp/callfriend}
source "$here/../environment.sh"

python "$here/prepare.py" "${1:?name the table of recordings}" "$exp/data" "${@:2}"
lidframe sweep dfe --train "$exp/data/train.tsv" --dev "$exp/data/dev.tsv" --test "$exp/data/test.tsv" \
  --vary "ngrams.order=${ORDERS:-2,3,4}" --ways "${WAYS:-2,3,9,12}" --subsets "${SUBSETS:-20}" --exp "$exp"
