"""`audit`, on corpora whose faults are known."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from conftest import CORPUS, TRAIN, read_clip, read_rows, run_cli

import lidframe
from lidframe import Corpus, LidframeError, Utterance
from lidframe.curation.label_noise import estimate_log_posteriors


def generate_clusters(speaker_count=40, clip_count=6):
    """Four synthetic languages. The speaker offsets are as large as the distances between languages."""
    rng = np.random.default_rng(0)
    speaker_means = 0.8 * rng.normal(size=(speaker_count, 12)) + 5 * np.eye(12)[np.arange(speaker_count) % 4]
    return [
        Utterance(
            f"{speaker}-{index}",
            f"language {speaker % 4}",
            f"s{speaker}",
            vector=mean + 0.5 * rng.normal(size=12),
        )
        for speaker, mean in enumerate(speaker_means)
        for index in range(clip_count)
    ]


@pytest.fixture
def vector_recipe(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(
        '[[stage]]\nuse = "svm"\nkernel = "rbf"\ngamma = 0.05\n', "utf-8"
    )
    return recipe


def test_flipped_labels_and_a_mislabelled_speaker_rank_first(vector_recipe):
    truth = generate_clusters()
    flipped_indices = {*range(5, 240, 13), *range(42, 48)}
    noisy = [
        replace(u, language=f"language {(int(u.language[-1]) + 1) % 4}") if index in flipped_indices else u
        for index, u in enumerate(truth)
    ]
    result = lidframe.audit(Corpus(noisy), vector_recipe)
    top_suggestions = {
        finding.utterance.id: finding.suggested for finding in result.findings[: len(flipped_indices)]
    }
    assert top_suggestions == {truth[index].id: truth[index].language for index in flipped_indices}
    assert len(result.problems["wrong label"]) == len(flipped_indices) == len(truth) - len(result.clean())
    assert list(result.speakers) == ["s7"]
    assert lidframe.audit(Corpus(truth), vector_recipe).problems == {}


def test_posteriors_are_calibrated_from_underconfident_scores():
    rng, row_count = np.random.default_rng(0), 6000
    truth = rng.integers(5, size=row_count)
    scores = 2 * (2 * np.eye(5)[truth] + rng.normal(size=(row_count, 5)))  # exact log-likelihoods
    labels = np.where(rng.random(row_count) < 0.2, rng.integers(5, size=row_count), truth)
    exact = np.exp(scores) * (0.8 * np.eye(5)[labels] + 0.2 / 5)
    posteriors = np.exp(estimate_log_posteriors(scores / 3, labels, np.arange(row_count)))
    assert np.abs(posteriors - exact / exact.sum(axis=1, keepdims=True)).max() < 0.08


def test_command_reports_every_problem_type_and_changes_no_input(train_corpus, tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros(16000), 8000)
    mixed_clips = [read_clip(f"{language}-00{index}") for language in ("de", "es") for index in range(5)]
    soundfile.write(tmp_path / "mixed.wav", np.concatenate(mixed_clips), 8000)
    faults = {
        "no speech": ("en", tmp_path / "silent.wav"),
        "mixed": ("de", tmp_path / "mixed.wav"),
        "duplicate": ("es", train_corpus[0].audio),
        "copy": (train_corpus[1].language, train_corpus[1].audio),
        "unreadable": ("en", tmp_path / "missing.wav"),
        "rare label": ("ES", CORPUS / "test" / "es-008.ogg"),
        "no label": ("", CORPUS / "test" / "es-009.ogg"),
    }
    extra = [
        Utterance(problem_type, language, problem_type, audio=path)
        for problem_type, (language, path) in faults.items()
    ]
    extra += [Utterance("mislabelled", "en", "new speaker", audio=CORPUS / "test" / "es-007.ogg")]
    extra += [Utterance(f"silent-{index}", "nothing", audio=tmp_path / "silent.wav") for index in range(3)]
    Corpus([*train_corpus, *extra]).write(data_path := tmp_path / "data.tsv")
    original_content, output = data_path.read_bytes(), tmp_path / "audit.tsv"
    process = run_cli(
        "audit", data_path, "--recipe", "quickstart", "--output", output, "--jobs", 1, cwd=tmp_path
    )

    assert re.search(r"no speech *$", process.stdout, re.MULTILINE)  # with no probability after it
    rows = {row["utt"]: row for row in read_rows(output)}
    assert [
        problem_type for problem_type in faults if problem_type not in rows[problem_type]["problems"]
    ] == []
    assert {rows[problem_type]["suggested"] for problem_type in ("rare label", "no label")} == {"es"}
    assert (rows["duplicate"]["problems"], rows["duplicate"]["suggested"]) == ("wrong label, duplicate", "en")
    # This small model has low confidence on a new speaker, so only the rank is certain.
    assert list(rows).index("mislabelled") < min(list(rows).index(u.id) for u in train_corpus)
    assert rows["silent-2"]["problems"] == "no speech"
    assert rows[train_corpus[0].id]["problems"] == "duplicate"
    confidences = [float(row["confidence"]) for row in rows.values()]
    assert confidences == sorted(confidences, reverse=True)
    assert len(Corpus.read(output)) == len(train_corpus) + len(extra)
    assert '"./silent.wav"' in (tmp_path / "audit.paths.js").read_text("utf-8")
    for existing_path in (data_path, shutil.copy(TRAIN, tmp_path)):
        with pytest.raises(LidframeError, match=r"never changes|stays as it is"):
            lidframe.audit(data_path, "quickstart", output=existing_path)
    assert data_path.read_bytes() == original_content


def test_audit_replaces_only_its_own_unedited_outputs(vector_recipe, tmp_path):
    corpus, table_path = Corpus(generate_clusters(12, 2)), tmp_path / "audit.tsv"
    for _ in range(2):
        lidframe.audit(corpus, vector_recipe, output=table_path)
    for path in (table_path.with_suffix(".html"), table_path):
        path.write_bytes(edited := path.read_bytes().replace(b"a", b"e"))
        with pytest.raises(LidframeError, match=path.name):
            lidframe.audit(corpus, vector_recipe, output=table_path)
        assert path.read_bytes() == edited
