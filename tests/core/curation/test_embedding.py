"""`embed`: its vectors, and the file that it writes."""

import numpy as np
import pytest
import soundfile
from conftest import TEST, run_cli
from tones import RATE, EnergyVad, Pitch, PitchBackend, build_tone_model, encoded_durations, synthesize_turns

import lidframe
from lidframe import Corpus, LidframeError


def test_run_reads_what_embed_writes(model_path, model, evaluation_corpus, tmp_path):
    run_cli("embed", "--model", model_path, TEST, "--output", output := tmp_path / "test.npz")
    corpus = Corpus.read(output)
    assert [(u.id, u.language, u.speaker) for u in corpus] == [
        (u.id, u.language, u.speaker) for u in evaluation_corpus
    ]
    np.testing.assert_allclose(corpus[7].vector, model.embed(evaluation_corpus[7])[0], atol=1e-6)
    (recipe := tmp_path / "recipe.toml").write_text('[[stage]]\nuse = "svm"\n', "utf-8")
    assert lidframe.run(recipe, output).systems["svm"]["held-out"]["error"] < 0.3


def test_stage_without_vectors_is_refused(model):
    with pytest.raises(LidframeError, match="These do: gsv"):
        lidframe.embed(TEST, model, stage="mfcc")


def test_embed_replaces_only_its_own_output(model, evaluation_corpus, tmp_path):
    corpus, output = Corpus([evaluation_corpus[0]]), tmp_path / "vectors.npz"
    for _ in range(2):
        lidframe.embed(corpus, model, output=output)
    np.savez(output, vectors=np.eye(2))
    with pytest.raises(LidframeError, match="stays as it is"):
        lidframe.embed(corpus, model, output=output)
    with np.load(output) as arrays:
        assert arrays["vectors"].tolist() == [[1, 0], [0, 1]]


def test_mean_is_weighted_by_speech_duration_and_cached(tmp_path):
    (directory := tmp_path / "audio").mkdir()
    soundfile.write(directory / "long.wav", synthesize_turns(("de", 30), ("en", 10), (None, 20)), RATE)
    soundfile.write(directory / "silent.wav", synthesize_turns((None, 2)), RATE)
    (directory / "empty.wav").touch()
    for expected_window_count in (2, 0):
        encoded_durations.clear()
        result = lidframe.embed(
            directory, build_tone_model(EnergyVad(), Pitch(), PitchBackend()), cache=tmp_path / "cache"
        )
        assert len(encoded_durations) == expected_window_count
        np.testing.assert_allclose(result.vectors, [[0.75, 0.25, 0, 0, 0]], atol=1e-3)
        assert list(result.failures) == [str(directory / "empty.wav")]
        assert result.skipped == {str(directory / "silent.wav"): "no speech", **result.failures}
