"""The phone recogniser, the recipe that trains it, and the recipes that stand on Whisper's frames."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pytest
from conftest import CORPUS, ROOT, run_cli
from phone_heads import PHONES, write_random_head
from safetensors import safe_open

import lidframe
from lidframe_plugins import Attributes, Ipa
from lidframe_plugins.frontends.phonotactics.ipa import BUILTIN_HEADS, write_head

RECIPE = ROOT / "recipes" / "phone-recogniser"
CLIP = CORPUS / "test" / "en-000.ogg"


@pytest.fixture
def options(tmp_path, whisper_directory):
    return {
        "whisper.model": str(whisper_directory),
        "ipa.head": write_random_head(tmp_path, whisper_directory),
    }


def decode_tokens(posteriors, **options):
    """What `ipa` makes of these probabilities of the blank, p and a."""
    ipa = Ipa(**options)
    ipa.phones_, ipa.compute_posteriors = ["p", "a"], lambda frames: frames
    return ipa.transform_one(np.array(posteriors))


def test_a_phone_over_several_steps_is_one_token_and_a_long_gap_is_silence():
    blank = [1, 0, 0]
    steps = [blank, [0.4, 0.6, 0], [0.1, 0.7, 0.2], [0.7, 0, 0.3], [0, 1, 0], *[blank] * 8, [0, 0, 1], blank]
    assert decode_tokens(steps) == ["p", "p", "sil", "a"]
    assert decode_tokens(steps, alternatives=True) == [
        {"p": 0.7, "a": 0.2},
        {"a": 0.3},
        {"p": 1},
        {"sil": 1},
        {"a": 1},
    ]
    assert decode_tokens([[0.32, 0.64, 0.04]], alternatives=True, temperature=2) == [{"p": 0.544, "a": 0.136}]
    assert (
        decode_tokens([blank, [0.7, 0, 0.3]], alternatives=True)
        == decode_tokens([blank])
        == decode_tokens([])
        == []
    )


def test_a_phone_said_twice_with_a_blank_between_gives_two_tokens():
    assert decode_tokens([[0, 0, 1], [1, 0, 0], [0, 0, 1]]) == ["a", "a"]


def test_numpy_computes_what_torch_trained(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(RECIPE)
    from network import Head, HeadConfig

    torch.manual_seed(0)
    head, columns = Head(6, 2, HeadConfig()).half().float().eval(), list("abcdef")
    weights = {name: tensor.numpy() for name, tensor in head.state_dict().items()}
    write_head(tmp_path / "head", weights, ["p", "a"], columns, "noise")
    ipa = Ipa(head=tmp_path / "head")
    ipa.prepare(columns)
    frames = torch.randn(1, 6, 15)
    steps = torch.nn.functional.avg_pool1d(frames, 2, ceil_mode=True).transpose(1, 2)
    expected = head(steps, torch.ones(1, 8, 1))[0].softmax(dim=1).detach()
    np.testing.assert_allclose(ipa.compute_posteriors(frames[0].T.numpy()), expected, atol=1e-5)


def test_other_frames_and_other_files_are_refused(options, tmp_path):
    for change in ({"ipa.head": BUILTIN_HEADS["base"]}, {"whisper.frames_layer": 1}):
        with pytest.raises(lidframe.LidframeError, match="trained on other frames"):
            lidframe.tokens(CLIP, options=options | change)
    with pytest.raises(lidframe.LidframeError, match="unnamed columns"):
        Ipa().prepare(None)
    head_bytes = Path(options["ipa.head"]).read_bytes()
    for content in (b"", b"phone\tmanner", head_bytes[:-9], head_bytes.replace(b"output.b", b"outlet.b")):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(lidframe.LidframeError, match="phone head"):
            Ipa(head=tmp_path / "bad").prepare(None)


def test_the_shipped_head_is_small_and_all_its_phones_have_attributes():
    with safe_open(BUILTIN_HEADS["base"], "numpy") as file:
        phones = json.loads(file.metadata()["about"])["phones"]
    assert BUILTIN_HEADS["base"].stat().st_size < 1e6 and len(Attributes().transform_one(phones)) > 60


def test_the_command_prints_phones_and_their_attributes(options):
    flags = [text for name, value in options.items() for text in ("--set", f"{name}={value}")]
    lines = [line.split("\t") for line in run_cli("tokens", CLIP, *flags).stdout.splitlines()]
    assert [stage for stage, _ in lines] == ["ipa", "attributes", "attributes"]
    phones, manners, places = (text.split() for _, text in lines)
    assert set(phones) <= {*PHONES, "sil"} and len(phones) > 5
    assert Attributes().transform_one(phones) == list(map(list, zip(manners, places, strict=True)))
    assert phones == lidframe.tokens(CLIP, options=options | {"ipa.alternatives": False})["ipa"][0]
    with pytest.raises(lidframe.LidframeError, match="makes no tokens"):
        lidframe.tokens(CLIP, "gsv-svm")


@pytest.mark.parametrize(
    ("recipe", "systems"),
    [
        ("dfe", ["full", "pca", "lda", "dfe"]),
        ("phonotactic", ["svm"]),
        ("sdtmkl-whisper", ["gsv-svm", "nap", "sdtmkl", "nap-sdtmkl"]),
    ],
)
def test_a_recipe_runs_and_its_model_stands_alone(recipe, systems, options, small_corpus, tmp_path):
    train = lidframe.Corpus(
        replace(u, domain="source" if int(u.id[-3:]) % 3 else "target") for u in small_corpus
    )
    head = options.pop("ipa.head") if recipe == "sdtmkl-whisper" else options["ipa.head"]
    test = lidframe.Corpus([lidframe.Utterance("clip", "en", audio=CLIP)], "test")
    results = lidframe.run(recipe, train, test, options=options, exp=tmp_path / "exp")
    assert list(results.systems) == systems
    Path(head).unlink()
    answer = lidframe.load(tmp_path / "exp" / "model.lid").identify(CLIP, open_set=0)
    assert answer.probabilities == pytest.approx(results.model.identify(CLIP, open_set=0).probabilities)
    assert np.ptp(results.trials[systems[-1]]["test"].scores) > 0


def test_transcripts_are_converted_to_plain_ipa(monkeypatch):
    monkeypatch.syspath_prepend(RECIPE)
    from g2p import convert_to_phones, split_phones

    assert split_phones("t͡ʃʰ_ˈaɪ_n_n ɑ̃ː_ç_e-ɜ") == ["tʃ", "a", "ɪ", "n", "ɑ", "ç", "e"]
    assert split_phones("dZ_e") is None
    assert convert_to_phones("Cʼhoazh, ken!", "br") == ["x", "o", "a", "z", "k", "e", "n"]
    assert convert_to_phones("ken 12", "br") is None
    if shutil.which("espeak-ng"):
        assert convert_to_phones("-Mucho.", "es") == ["m", "u", "tʃ", "o"]
        assert (
            convert_to_phones("日本", "ja")
            is convert_to_phones("words", "zz")
            is convert_to_phones("a", "../a")
            is None
        )


def test_the_training_recipe_makes_a_head_that_has_learnt(tmp_path, whisper_directory):
    pytest.importorskip("torch")
    words = {"de": "m a s i", "en": "k u l e", "es": "m a s i"}
    rows = [f"{CORPUS}/test/{code}-000.ogg\t{code}\t{ipa}" for code, ipa in words.items()]
    table = ["path\tlanguage\tipa", *rows[:2] * 10, rows[0].replace("\tde\t", "\tes\t")]
    (tmp_path / "table.tsv").write_text("\n".join(table), "utf-8")
    flags = "--model", whisper_directory, "--unseen", "es", "--copies", "0", "--epochs", "30"
    done = subprocess.run(
        [sys.executable, RECIPE / "train.py", tmp_path / "table.tsv", tmp_path / "head.safetensors", *flags],
        capture_output=True, text=True,
    )  # fmt: skip
    assert done.stdout.splitlines()[-1] == "| all | 4 | 0.0 | 0.0 | 0.0 |", done.stderr


@pytest.mark.downloads
def test_the_shipped_head_recognises_spanish(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")
    subprocess.run(["espeak-ng", "-v", "es", "-w", tmp_path / "a.wav", "la casa de mi tía"], check=True)
    hypothesis = "".join(lidframe.tokens(tmp_path / "a.wav")["ipa"][0])
    assert SequenceMatcher(None, hypothesis, "lakasaðemitia").ratio() > 0.7
