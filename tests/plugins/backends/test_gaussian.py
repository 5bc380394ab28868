import pytest
from synthetic_vectors import generate_blobs

import lidframe

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


def test_gaussian_after_lda_calibrates_as_well_on_folds_as_on_development_data(tmp_path):
    X, y = generate_blobs(sizes=(300,) * 4, n_features=1000, spread=0.11)
    rows = [
        lidframe.Utterance(str(index), str(y[index]), str(index), vector=X[index]) for index in range(len(y))
    ]
    train, dev, test = (lidframe.Corpus(rows[index::5], str(index)) for index in range(3))
    (recipe := tmp_path / "r.toml").write_text(
        '[[stage]]\nuse = "lda"\nshrinkage = 0.05\n[[stage]]\nuse = "gaussian"', encoding="utf-8"
    )
    on_folds, on_dev = (
        lidframe.run(recipe, train, test, dev=dev_corpus).systems["gaussian"]["2"]["cllr"]
        for dev_corpus in (None, dev)
    )
    assert on_folds < on_dev + 0.05 < 1.5
