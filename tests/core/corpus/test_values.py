"""The Python values that `identify` and `identify_many` take, lazy input, and pickling a model."""

import io
import itertools
import os
import pickle
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ROOT
from shards import LANGUAGES, encode_tone, get_languages
from tones import EXHAUSTIVE, RATE, synthesize_turns

import lidframe
from lidframe.corpus import batches
from lidframe.runtime.workers import Workers

SAMPLES, CONTENT = synthesize_turns(("fr", 0.5)), encode_tone("fr")
HEADERLESS = (SAMPLES * 2**15).astype("<i2").tobytes()
#: The part of torchcodec's AudioDecoder that is used. torchcodec itself needs FFmpeg's shared libraries.
DECODER = SimpleNamespace(get_all_samples=lambda: SimpleNamespace(data=SAMPLES[None], sample_rate=RATE))


@pytest.mark.parametrize(
    "value",
    [
        (SAMPLES, RATE),
        [SAMPLES.tolist(), np.int64(RATE)],
        (np.stack([SAMPLES] * 2), float(RATE)),
        {"array": SAMPLES, "sampling_rate": np.array(RATE), "path": "absent.wav"},
        {"bytes": CONTENT, "path": None},
        {"bytes": HEADERLESS, "path": "absent.sln"},
        {"audio": {"bytes": CONTENT, "path": "absent.wav"}, "path": "absent.wav", "text": "bonjour"},
        {"__key__": "a", "sln8": HEADERLESS, "json": b"{}"},
        {"__key__": "a", "flac": (SAMPLES[None], RATE)},
        DECODER,
    ],
    ids=itertools.count(),
)
def test_value_gives_the_result_of_its_samples(value):
    expected = pytest.approx(EXHAUSTIVE.identify(SAMPLES, RATE).probabilities, abs=1e-5)
    assert EXHAUSTIVE.identify(value).probabilities == expected
    assert next(EXHAUSTIVE.identify_many([value], 2 * RATE)).probabilities == expected
    assert [result.probabilities for result in lidframe.identify(value, EXHAUSTIVE)] == [expected]


def test_file_objects_are_read_whole_and_left_as_they_were(tmp_path):
    (file := io.BytesIO()).write(CONTENT)
    assert (EXHAUSTIVE.identify(file).language, file.tell()) == ("fr", len(CONTENT))
    (path := tmp_path / "a.sln").write_bytes(HEADERLESS)
    assert EXHAUSTIVE.identify({"bytes": None, "path": str(path)}).language == "fr"
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, CONTENT[:4000])
    os.close(write_descriptor)
    with (
        path.open("rb") as named,
        os.fdopen(read_descriptor, "rb") as pipe,
        path.open(encoding="ascii") as text,
    ):
        results = list(EXHAUSTIVE.identify_many([named, pipe, text]))
    assert [result.language for result in results] == ["fr", "fr", None]
    assert "text mode" in results[2].error
    with pytest.raises(lidframe.AudioError, match="closed file"):
        EXHAUSTIVE.identify(named)


def test_values_in_memory_are_named_by_index_and_resumed_by_content(tmp_path):
    def list_new(*values):
        results = []
        lidframe.identify(values, EXHAUSTIVE, output=tmp_path / "answers.tsv", on_answer=results.append)
        return [(result.path, result.language) for result in results]

    assert list_new(io.BytesIO(CONTENT), (SAMPLES, RATE)) == [("<audio 0>", "fr"), ("<audio 1>", "fr")]
    assert list_new(io.BytesIO(encode_tone("de")), (SAMPLES, RATE)) == [("<audio 0>", "de")]


def test_generator_may_close_its_files_and_refill_its_array():
    def generate_values():
        array = np.empty_like(SAMPLES)
        for language in get_languages(30):
            array[:] = synthesize_turns((language, 0.5))
            yield array, RATE
            with io.BytesIO(encode_tone(language)) as file:
                yield file

    languages = [result.language for result in EXHAUSTIVE.identify_many(generate_values())]
    assert languages[::2] == languages[1::2] == get_languages(30)


def test_results_precede_the_exception_of_their_generator():
    def generate_values():
        yield from [CONTENT] * 41
        raise ConnectionError

    results = EXHAUSTIVE.identify_many(generate_values())
    assert len(list(itertools.islice(results, 41))) == 41
    with pytest.raises(ConnectionError):
        next(results)


def test_slow_generator_gets_each_result_before_its_next_item(monkeypatch):
    monkeypatch.setattr(batches, "monotonic", itertools.count().__next__)  # a second for each item
    counter = itertools.count()
    results = EXHAUSTIVE.identify_many(CONTENT for _ in counter)
    assert len(list(itertools.islice(results, 41))) == next(counter) == 41


@pytest.mark.filterwarnings("ignore:.*tasks")  # joblib's, for a generator that is abandoned
def test_workers_stop_reading_an_endless_generator_while_no_result_is_taken():
    counter = itertools.count()
    utterances = (lidframe.Utterance(str(index)) for index in counter)
    results = batches.map_in_batches(list, utterances, Workers(2, threads=True))
    ids = [next(results).id]
    time.sleep(0.1)  # for the workers to run out of batches
    assert int(next(utterances).id) < 20
    ids += [utterance.id for utterance in itertools.islice(results, 200)]
    assert [int(text) for text in ids] == sorted(set(map(int, ids)))
    assert int(ids[-1]) == 201


def test_model_with_a_plugin_file_is_unpickled_by_a_new_process(tmp_path):
    source = (ROOT / "tests" / "tones.py").read_text("utf-8").partition("def build_tone_model")[0]
    source += "@lidframe.hookimpl\ndef lidframe_frontends():\n    return {'cheap-pitch': CheapPitch}\n"
    source += "@lidframe.hookimpl\ndef lidframe_backends():\n    return {'pitch': PitchBackend}\n"
    (plugin := tmp_path / "pitch_plugin.py").write_text(source, "utf-8")
    (recipe := tmp_path / "a.toml").write_text(
        '[[stage]]\nuse = "cheap-pitch"\n[[stage]]\nuse = "pitch"\n', "utf-8"
    )
    model = lidframe.Pipeline.from_recipe(recipe, plugins=[plugin])
    assert model.languages == LANGUAGES
    code = "import pickle, sys; m, audio = pickle.load(sys.stdin.buffer); print(m.identify(audio).language)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((model, CONTENT))) == b"fr\n"
    )
