import numpy as np
import pytest

import lidframe
from lidframe_plugins import Attributes, Ngrams

PHONES_COVERING_ALL_ATTRIBUTES = ["sil", "aa", "iy", "ah", "f", "m", "l", "p", "dh", "hh", "sh", "k"]


def write_transcripts(path, seed, count):
    rng = np.random.default_rng(seed)
    vocabularies = {
        "no": ["k aa", "t iy", "s"],
        "nan": ["m uw", "b ow", "s"],
        "NA": ["sh eh l", "hh ay", "dh"],
    }
    lines = [
        f"{name}\t{seed}-{index}\t{' '.join(rng.choice([*words, *PHONES_COVERING_ALL_ATTRIBUTES[:4]], 40))}"
        for name, words in vocabularies.items()
        for index in range(count)
    ]
    path.write_text("\n".join(["language\tspeaker\tphones", *lines]), encoding="utf-8")
    return path


@pytest.mark.parametrize(("order", "size"), [(2, 152), (3, 1368), (4, 12664)])
def test_attribute_ngrams_have_the_papers_dimensions(order, size):
    tokens = Attributes().transform([PHONES_COVERING_ALL_ATTRIBUTES])
    assert Ngrams(order=order).fit(tokens).transform(tokens)[0].shape == (1, size)


def test_phone_variants_are_normalised_and_an_unknown_phone_raises():
    assert Attributes().transform_one(["AH0_B", "K"]) == [["vowel", "mid"], ["stop", "velar"]]
    with pytest.raises(lidframe.LidframeError, match="'ɬ'"):
        Attributes().transform_one(["aa", "ɬ"])


def test_ipa_is_distinguished_from_arpabet_and_diacritics_are_ignored():
    assert Attributes().transform_one(["y", "uw"])[0] == ["approximant", "palatal"]
    assert Attributes().transform_one(["y", "ə", "ˈt͡ʃʰ", "ɑ̃ː", "aɪ", "ç", "n̪", "sil"]) == [
        ["vowel", "high"], ["vowel", "mid"], ["fricative", "palatal"], ["vowel", "low"], ["vowel", "low"],
        ["fricative", "palatal"], ["nasal", "coronal"], ["silence", "silence"],
    ]  # fmt: skip
    with pytest.raises(lidframe.LidframeError, match=r"'ʃk'.*IPA"):
        Attributes().transform_one(["ə", "ʃk"])


def test_ipa_table_has_the_papers_inventory():
    attributes = Attributes()
    attributes.prepare()
    arpabet, ipa = (
        [set(stream) for stream in zip(*table.values(), strict=True)] for table in attributes.tables_.values()
    )
    assert ipa == arpabet and list(map(len, ipa)) == [6, 10]


def test_probabilities_of_alternatives_with_one_attribute_are_summed():
    assert Attributes().transform_one([{"p": 0.5, "ɡ": 0.25, "m": 0.125}]) == [
        [{"stop": 0.75, "nasal": 0.125}, {"labial": 0.625, "velar": 0.25}]
    ]


def test_dfe_recipe_runs_from_transcripts(tmp_path):
    data = [
        write_transcripts(tmp_path / f"{name}.tsv", seed, 20)
        for seed, name in enumerate(["train", "test", "dev"])
    ]
    results = lidframe.run("dfe", *data[:2], dev=data[2], exp=tmp_path / "exp", options={"ngrams.order": 2})
    assert list(results.systems) == ["full", "pca", "lda", "dfe"]
    assert results.systems["dfe"]["test"]["error"] < 0.05
    model = lidframe.load(tmp_path / "exp" / "model.lid")
    assert model.identify("m uw b ow s iy m uw ah b ow aa s m uw b ow").language == "nan"


def test_users_table_is_hashed_by_content_and_saved_in_the_model(tmp_path):
    data = write_transcripts(tmp_path / "train.tsv", 0, 9)
    phones = sorted({phone for utterance in lidframe.Corpus.read(data) for phone in utterance.tokens})
    (tmp_path / "r.toml").write_text(
        'extends = "dfe"\nuntil = "full"\nset.attributes.table = "t.csv"', encoding="utf-8"
    )
    widths = []
    for n_symbols in (2, 3):
        rows = (f"{phone};{index % n_symbols}" for index, phone in enumerate(phones))
        (tmp_path / "t.csv").write_text("\n".join(["Phone;class", *rows]), encoding="utf-8")
        lidframe.run(tmp_path / "r.toml", data, data, exp=tmp_path / "exp")
        (tmp_path / "t.csv").unlink()
        widths.append(lidframe.load(tmp_path / "exp" / "model.lid").embed("k aa s").shape[1])
    assert widths == [2 + 4 + 8, 3 + 9 + 27]
