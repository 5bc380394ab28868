"""Duplicates within a corpus, and leakage between corpora."""

import shutil
from pathlib import Path

import numpy as np
import soundfile
import soxr
from conftest import CORPUS, read_clip
from hypothesis import given, settings
from hypothesis import strategies as st

import lidframe
from lidframe import Corpus, Utterance
from lidframe.audio.sources import Command, Samples
from lidframe.corpus.duplicates import find_duplicates
from lidframe.corpus.leakage import find_leakage
from lidframe.corpus.measurement import measure_utterances

#: (start, duration, channel) in whole seconds. A duration of None extends to the end of the recording.
SEGMENTS = st.lists(
    st.tuples(st.integers(0, 20), st.none() | st.integers(1, 6), st.sampled_from([None, 0, 1])), max_size=6
)


def list_ids(pairs):
    return [(first.id, second.id) for first, second in pairs]


@settings(max_examples=200)
@given(SEGMENTS, SEGMENTS)
def test_leakage_equals_intersection_of_covered_seconds(first_segments, second_segments):
    def build_corpus(segments):
        return Corpus(
            Utterance(
                str(index),
                audio=Path("a.wav"),
                start=start,
                end=duration and start + duration,
                channel=channel,
            )
            for index, (start, duration, channel) in enumerate(segments)
        )

    def list_cells(u):
        channels = (0, 1) if u.channel is None else (u.channel,)
        return {(second, channel) for second in range(u.start, u.end or 30) for channel in channels}

    first, second = build_corpus(first_segments), build_corpus(second_segments)
    leakage = find_leakage(first, second)
    expected = [b.id for b in second if any(list_cells(a) & list_cells(b) for a in first)]
    assert sorted(b.id for _, b in leakage.duplicates + leakage.overlaps) == expected
    assert all(list_cells(a) & list_cells(b) and a.span != b.span for a, b in leakage.overlaps)
    assert all(a.span == b.span for a, b in leakage.duplicates)


def test_file_copies_are_one_recording(tmp_path):
    content = np.random.default_rng(0).bytes(4000)
    for name, data in {"a.wav": content, "copy.wav": content, "edited.wav": content[:-1] + b"!"}.items():
        (tmp_path / name).write_bytes(data)
    train = Corpus([Utterance("a", speaker="ann", audio=tmp_path / "a.wav", end=10)], "train")
    test = Corpus(
        [
            Utterance("same", speaker="ann", audio=tmp_path / "copy.wav", end=10),
            Utterance("overlapping", audio=tmp_path / "copy.wav", start=9),
            Utterance("adjacent", audio=tmp_path / "copy.wav", start=9.99),
            Utterance("other track", audio=tmp_path / "copy.wav", track=1),
            Utterance("edited", audio=tmp_path / "edited.wav", end=10),
            Utterance("missing", audio=tmp_path / "missing.wav", end=10),
        ],
        "test",
    )
    leakage = find_leakage(train, test)
    assert (list_ids(leakage.duplicates), list_ids(leakage.overlaps)) == (
        [("a", "same")],
        [("a", "overlapping")],
    )
    assert [text.rpartition(": ")[2] for text in leakage.format_warnings()] == [
        "ann.",
        "same.",
        "overlapping.",
    ]


def test_leakage_covers_vectors_tokens_arrays_and_commands():
    vectors = np.random.default_rng(0).normal(size=(3, 4))

    def build_corpus(index, dtype):
        return Corpus(
            [
                Utterance("vector", vector=vectors[index].astype(dtype)),
                Utterance("tokens", tokens=["k", "aa" * index]),
                Utterance("empty", tokens=[]),
                Utterance("array", audio=Samples.from_array(vectors[index], 8000)),
                Utterance("command", audio=Command(f"exit {index}")),
            ]
        )

    duplicates = find_leakage(build_corpus(1, float), build_corpus(1, np.float32)).duplicates
    assert list_ids(duplicates) == [(name, name) for name in ("vector", "tokens", "array", "command")]
    assert find_leakage(build_corpus(1, float), build_corpus(2, float)).format_warnings() == []


def test_exact_and_acoustic_duplicates_form_one_group():
    speech, silence = read_clip("en-000"), np.zeros(8000, np.float32)
    resampled = soxr.resample(np.r_[silence[:3000], 0.3 * speech], 8000, 16000)
    arrays = [(speech, 8000), (silence, 8000), (resampled, 16000), (read_clip("en-001"), 8000)] * 2
    utterances = [
        Utterance(str(index), audio=Samples.from_array(*array)) for index, array in enumerate(arrays)
    ]
    assert find_duplicates(utterances, measure_utterances(utterances)) == [[0, 2, 4, 6], [3, 7]]
    assert find_duplicates(utterances, measure_utterances(utterances, False)) == [[0, 4], [2, 6], [3, 7]]


def test_acoustic_duplicate_survives_codec_rate_gain_and_padding(evaluation_corpus, tmp_path):
    samples = np.concatenate([np.zeros(2345, np.float32), 0.3 * read_clip("es-001")])
    soundfile.write(tmp_path / "copy.mp3", soxr.resample(samples, 8000, 22050), 22050)
    utterances = [*evaluation_corpus, Utterance("copy", audio=tmp_path / "copy.mp3")]
    (group,) = find_duplicates(utterances, measure_utterances(utterances))
    assert [utterances[index].audio.name for index in group] == ["es-001.ogg", "copy.mp3"]


def test_check_reports_reencoded_and_overlapping_audio(tmp_path):
    original = Path(shutil.copy(CORPUS / "test" / "en-000.ogg", tmp_path))
    other = CORPUS / "test" / "de-000.ogg"
    soundfile.write(tmp_path / "copy.flac", soxr.resample(0.5 * read_clip("en-000"), 8000, 22050), 22050)
    train = Corpus([Utterance("a", audio=original), Utterance("b", audio=other, end=1.5)], "train")
    test = Corpus(
        [Utterance("c", audio=tmp_path / "copy.flac"), Utterance("d", audio=other, start=1)], "test"
    )
    assert lidframe.check(train, test).problems == {
        "audio shared between sets": [f"train: a ({original}) = test: c ({tmp_path / 'copy.flac'})"],
        "segments that overlap between sets": [f"train: b ({other}) and test: d ({other})"],
    }
