#!/usr/bin/env bash
# The SDTMKL paper's table. Usage: run.sh BROADCAST.tsv TELEPHONE.tsv KEY.tsv EVAL_AUDIO [options of prepare.py]
# RECIPE=sdtmkl-paper follows the paper to the letter. EXP changes where it runs.
set -euo pipefail
here=$(dirname "$0") exp=${EXP:-exp/lre09}
source "$here/../environment.sh"

python "$here/prepare.py" "$@" --output "$exp/data"
lidframe sweep "${RECIPE:-sdtmkl}" --train "$exp/data/train.tsv" --exp "$exp" --metric eer \
  --test "$exp/data/test-30s.tsv" --test "$exp/data/test-10s.tsv" --test "$exp/data/test-3s.tsv"
