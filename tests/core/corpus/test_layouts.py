"""The corpus layouts of other toolkits, and column aliases."""

import io
import json
import struct

import numpy as np
import pytest
import soundfile
from conftest import run_cli, write_files

import lidframe
from lidframe import Corpus, LidframeError, LidframeWarning
from lidframe.audio.decode import decode
from lidframe.corpus.formats.tables import read_file_list


def format_json_lines(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


def encode_wav(samples):
    soundfile.write(file := io.BytesIO(), samples, 8000, format="WAV")
    return file.getvalue()


def list_labels(corpus):
    return [(u.audio.name, u.language, u.speaker) for u in corpus]


def read_single_row(directory, cells):
    text = "\t".join(["path", *cells]) + "\n" + "\t".join(["a.wav", *map(str, cells.values())])
    return Corpus.read(write_files(directory, {"t.tsv": text}) / "t.tsv")[0]


@pytest.mark.parametrize(
    "cells",
    [
        {"start": 12, "duration": 3},
        {"Start (s)": 12, "End (s)": 15},
        {"start_sec": 12, "end_sec": 15},
        {"startTimeMs": 12000, "duration_ms": 3000},
        {"offset": 12, "dur": 3},
        {"Begin Time": 12, "stop [seconds]": 15, "duration": "01:00:00"},
        {"tmin": 12, "tmax": 15},
        {"segment_start (min)": 0.2, "segment_end (min)": 0.25},
    ],
)
def test_time_column_aliases_are_read(tmp_path, cells):
    assert read_single_row(tmp_path, cells).span[:2] == (12, 15)


@pytest.mark.parametrize("name", ["spkid", "Speaker ID", "spk_id", "client_id", "talker", "speakerName"])
def test_speaker_column_aliases_are_read(tmp_path, name):
    u = read_single_row(tmp_path, {name: "s1", "lang": "fr", "track": 1})
    assert (u.speaker, u.language, u.track) == ("s1", "fr", 1)


@pytest.mark.parametrize(
    ("cells", "column_name"),
    [
        ({"from": 1, "to": 2}, "from"),
        ({"start": 1, "length": 2}, "length"),
        ({"start": 1, "offset": 2}, "offset"),
        ({"onset": 1, "offset": 2}, "onset"),
        ({"start_sample": 8000}, "start_sample"),
        ({"start_time": "0:12"}, "start_time"),
        ({"chunk_start": 1}, "chunk_start"),
        ({"ch": 1}, "ch"),
        ({"Channel (0 or 1)": 1}, "channel"),
        ({"channel_id": 1}, "channel_id"),
        ({"reader_id": 7}, "reader_id"),
        ({"langauge": "fr"}, "langauge"),
        ({"label": "fr"}, "label"),
    ],
)
def test_ambiguous_column_is_refused_by_name(tmp_path, cells, column_name):
    with pytest.raises(LidframeError, match=column_name):
        read_single_row(tmp_path, cells)


def test_unrelated_columns_are_ignored(tmp_path):
    unrelated_cells = {
        "speaker_age": 30,
        "num_channels": 2,
        "start_date": 2026,
        "source_start": 5,
        "text_length": 9,
    }
    u = read_single_row(
        tmp_path, unrelated_cells | {"from": 4930123456, "to": "reception", "time": "2026-01-01 10:00"}
    )
    assert (u.speaker, u.start, u.end, u.channel) == ("", 0, None, None)


def test_file_list_allows_comments(tmp_path):
    write_files(tmp_path, {"list.txt": "# Monday\n#1.wav\n\na.wav\n", "#1.wav": ""})
    assert [u.audio for u in read_file_list(tmp_path / "list.txt")] == [
        tmp_path / "#1.wav",
        tmp_path / "a.wav",
    ]


RECORDING = {"id": "r", "duration": 60, "sources": [{"type": "file", "channels": [0, 1], "source": "r.wav"}]}


def read_cut(directory, supervisions, **changes):
    complete_supervisions = [
        {"id": f"s{n}", "channel": [0, 1], "language": "fr"} | s for n, s in enumerate(supervisions)
    ]
    item = {
        "id": "c",
        "start": 10,
        "duration": 5,
        "channel": 1,
        "recording": RECORDING,
        "supervisions": complete_supervisions,
    }
    result = Corpus.read(write_files(directory, {"cuts.jsonl": format_json_lines(item | changes)}))
    return [(u.start, u.end, u.channel, u.language) for u in result]


def test_lhotse_supervisions_are_clipped_to_cut(tmp_path):
    oversized = {"start": -3, "duration": 20}
    assert read_cut(tmp_path, [oversized]) == [(10, 15, 1, "fr")]
    assert read_cut(tmp_path, [oversized], channel=[0, 1]) == [(10, 15, None, "fr")]
    others = [{"start": 5, "duration": 2}, oversized | {"channel": 0}]
    assert read_cut(tmp_path, [{"start": 1, "duration": 2}, *others]) == [(11, 13, 1, "fr")]
    assert read_cut(tmp_path, []) == [(10, 15, 1, "")]
    with pytest.raises(LidframeError, match=r"MixedCut.*save_audios"):
        read_cut(tmp_path, [], type="MixedCut")
    with pytest.raises(LidframeError, match="change its timing"):
        read_cut(tmp_path, [oversized], recording=RECORDING | {"transforms": [{"name": "Speed"}]})


def test_lhotse_channels_of_several_files_are_separate_utterances(tmp_path):
    sources = [
        {"type": "file", "channels": [0], "source": "mono.wav"},
        {"type": "file", "channels": [1, 2], "source": "stereo.wav"},
    ]
    recording = RECORDING | {"sources": sources}
    corpus = Corpus.read(write_files(tmp_path / "a", {"recordings.jsonl": format_json_lines(recording)}))
    assert [(u.id, u.audio.name, u.channel) for u in corpus] == [
        ("r#0", "mono.wav", 0),
        ("r#1", "stereo.wav", 0),
        ("r#2", "stereo.wav", 1),
    ]
    assert read_cut(tmp_path, [], recording=recording, channel=[1, 2]) == [(10, 15, None, "")]
    with pytest.raises(LidframeError, match=r"channels \[3\], but its recording has \[0, 1, 2\]"):
        read_cut(tmp_path, [], recording=recording, channel=3)


def test_lhotse_recordings_are_unlabelled(tmp_path):
    (u,) = Corpus.read(
        write_files(tmp_path, {"recordings.json": json.dumps([RECORDING], indent=2), "r.wav": ""})
    )
    assert (u.audio, u.end, u.channel, u.language) == (tmp_path / "r.wav", 60, None, "")


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/metadata.csv": "file_name,language\na.wav,fr\nb.wav,zh\n",
            "test/metadata.csv": "file_name,language\nc.wav,en\n",
        },
        {
            "metadata.jsonl": format_json_lines(
                {"file_name": "data/train/a.wav", "label": "fr"},
                {"file_name": "data/train/b.wav", "label": "zh"},
                {"file_name": "data/test/c.wav", "label": "en"},
            )
        },
        {"metadata.csv": "file_name,text\nfr/a.wav,oui\nzh/b.wav,shi\n"},
        {"fr/metadata.csv": "file_name,language\na.wav,fr\n", "zh/b.wav": ""},
        {"fr/metadata.csv": "a|oui|oui\n", "fr/a.wav": "", "zh/b.wav": ""},
        dict.fromkeys(["train/fr/a.wav", "train/zh/b.wav", "validation/en/c.wav"], ""),
        dict.fromkeys(["data/Train-1/fr/a.wav", "data/train_2/zh/b.wav", "data/dev/en/c.wav"], ""),
        dict.fromkeys(["fr/train/a.wav", "zh/train/b.wav", "zh/test/c.wav"], ""),
        dict.fromkeys(["fr_train/a.wav", "zh_train/b.wav", "zh_test/c.wav"], ""),
        dict.fromkeys(["test/fr/a.wav", "test/zh/b.wav"], ""),
        dict.fromkeys(["fr_test/a.wav", "zh_test/b.wav"], ""),
        dict.fromkeys(["train2_x/fr/a.wav", "v1train/zh/b.wav", "test2_x/en/c.wav", "v1dev/en/d.wav"], ""),
        dict.fromkeys(
            [f"train_test_split/{name}.wav" for name in ("train/fr/a", "train/zh/b", "test/zh/c")], ""
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:skipped files outside the training split")
def test_audio_folder_yields_training_split(tmp_path, files):
    assert list_labels(Corpus.read(write_files(tmp_path, files))) == [
        ("a.wav", "fr", ""),
        ("b.wav", "zh", ""),
    ]


def test_speaker_named_val_is_not_split(tmp_path):
    files = dict.fromkeys(["fr/val/a.wav", "fr/ann/b.wav"], "")
    assert [u.speaker for u in Corpus.read(write_files(tmp_path, files))] == ["fr/ann", "fr/val"]


@pytest.mark.parametrize(
    "pattern", ["{language}/{speaker}/{split}/a.wav", "{split}/{language}/{speaker}/a.wav"]
)
def test_speakers_named_like_splits_stay_in_their_split(tmp_path, pattern):
    speakers = {"ann": "train", "dev": "train", "val": "train", "train": "test", "bob": "test"}
    names = [
        pattern.format(language="fr", speaker=speaker, split=split) for speaker, split in speakers.items()
    ]
    names.append(pattern.format(language="zh", speaker="lee", split="train"))
    with pytest.warns(LidframeWarning, match=r"outside the training split \(2\)"):
        corpus = Corpus.read(write_files(tmp_path, dict.fromkeys(names, "")))
    assert sorted(u.speaker for u in corpus) == ["fr/ann", "fr/dev", "fr/val", "zh/lee"]


def test_file_names_supply_splits_unless_directories_do(tmp_path):
    names = ["fr/train7.wav", "fr/contest.wav", "fr/7_test.wav", "zh/x-training.wav", "zh/dev.1.wav"]
    with pytest.warns(LidframeWarning, match=r"\(2\): .*7_test\.wav, .*dev\.1\.wav"):
        corpus = Corpus.read(write_files(tmp_path / "flat", dict.fromkeys(names, "")))
    assert [u.id for u in corpus] == ["fr/contest.wav", "fr/train7.wav", "zh/x-training.wav"]
    write_files(tmp_path / "nested" / "train", dict.fromkeys(names, ""))
    assert len(Corpus.read(tmp_path / "nested")) == len(Corpus.read(tmp_path / "nested" / "train")) == 5


def test_several_splits_without_training_split_are_refused(tmp_path):
    with pytest.raises(LidframeError, match="no training split, only dev, test"):
        Corpus.read(write_files(tmp_path, dict.fromkeys(["dev/fr/a.wav", "test/fr/b.wav"], "")))


def test_text_metadata_takes_precedence_over_parquet(tmp_path):
    write_files(
        tmp_path, dict.fromkeys(["metadata.parquet", "part1/a.wav", "part2/b.wav", "part2/c.wav"], "")
    )
    with pytest.raises(LidframeError, match=r"metadata\.parquet: the file is truncated"):
        Corpus.read(tmp_path)
    write_files(tmp_path, {"metadata.csv": "file_name,language\npart1/a.wav,fr\npart2/b.wav,zh\n"})
    with pytest.warns(LidframeWarning, match=r"does not list \(1\): .*c\.wav"):
        assert Corpus.read(tmp_path).languages == ["fr", "zh"]


def test_common_voice_hub_layout_is_read(tmp_path, monkeypatch):
    files = {"transcript/en/train.tsv": "client_id\tpath\nc\tnot-downloaded.mp3\n"}
    for split, shard in [("train", 3), ("test", 0)]:
        files[f"transcript/fr/{split}.tsv"] = f"client_id\tpath\tlocale\n{split}er\t{split}.mp3\tfr\n"
        files[f"audio/fr/{split}/fr_{split}_{shard}/{split}.mp3"] = ""
    (u,) = Corpus.read(write_files(tmp_path, files))
    assert (u.language, u.speaker, u.audio.exists()) == ("fr", "trainer", True)
    monkeypatch.chdir(tmp_path / "transcript" / "fr")
    assert [(u.speaker, u.audio.exists()) for u in Corpus.read("test.tsv")] == [("tester", True)]


def test_common_voice_spontaneous_speech_is_read(tmp_path):
    header = "client_id\taudio_id\taudio_file\tduration_ms\tlanguage\tsplit\n"
    files = {
        "sps-cy/ss-corpus-cy.tsv": f"{header}c1\t1\ta.mp3\t9\tWelsh\ttrain\nc2\t2\tb.mp3\t9\tWelsh\ttest\n",
        "sps-ga-IE/ss-corpus-ga-IE.tsv": f"{header}c3\t3\tc.mp3\t9\tIrish\t\n",
    }
    write_files(tmp_path, files | dict.fromkeys(["sps-cy/audios/a.mp3", "sps-ga-IE/audios/c.mp3"], ""))
    assert list_labels(Corpus.read(tmp_path)) == [("a.mp3", "cy", "c1"), ("c.mp3", "ga-IE", "c3")]
    assert len(Corpus.read(tmp_path / "sps-cy" / "ss-corpus-cy.tsv")) == 2


@pytest.mark.parametrize(("name", "key"), [("m.json", "label"), ("m.jsonl", "lang")])
def test_nemo_manifest_is_read(tmp_path, name, key):
    items = [
        {"audio_filepath": "a.wav", "offset": 0, "duration": 12, key: "fr", "speaker": 7},
        {"audio_filepath": "a.wav", "offset": 12, "duration": None, key: "zh", "text": "a b"},
    ]
    result = Corpus.read(write_files(tmp_path, {name: format_json_lines(*items), "a.wav": ""}) / name)
    assert [(u.audio, u.start, u.end, u.language, u.speaker) for u in result] == [
        (tmp_path / "a.wav", 0, 12, "fr", "7"),
        (tmp_path / "a.wav", 12, None, "zh", ""),
    ]
    with pytest.raises(LidframeError, match="line 2"):
        Corpus.read(write_files(tmp_path, {name: format_json_lines(items[0]) + "{oops\n"}) / name)


def write_archive(directory, script, values):
    content, script_text = b"", ""
    for utt, value in values.items():
        content += f"{utt} ".encode()
        script_text += f"{utt} {directory / 'all.ark'}:{len(content)}\n"
        content += value
    return write_files(directory, {"all.ark": content, script: script_text, "utt2lang": "a fr\nb zh\n"})


@pytest.mark.parametrize(
    "pack",
    [
        lambda x, y: b"\0BFV \4" + struct.pack("<i2f", 2, x, y),
        lambda x, y: b"\0BDV \4" + struct.pack("<i2d", 2, x, y),
        lambda x, y: b"\0BFM " + struct.pack("<bibi2f", 4, 1, 4, 2, x, y),
        lambda x, y: f" [ {x} {y:e} ]\n".encode(),
    ],
)
def test_kaldi_vectors_are_read(tmp_path, pack):
    write_archive(tmp_path, "ivector.scp", {"a": pack(1, 2.5), "b": pack(-3, 4)})
    for path in (tmp_path, tmp_path / "ivector.scp", tmp_path / "all.ark"):
        result = [(u.id, u.language, u.vector.tolist()) for u in Corpus.read(path)]
        assert result == [("a", "fr", [1, 2.5]), ("b", "zh", [-3, 4])]
    with pytest.raises(LidframeError, match="for b isn't one complete vector"):
        Corpus.read(write_archive(tmp_path, "ivector.scp", {"a": pack(1, 2), "b": pack(3, 4)[:-3]}))


def test_kaldi_archive_audio_is_decoded(tmp_path):
    directory = write_archive(
        tmp_path, "wav.scp", {"a": encode_wav(np.full(800, 0.25)), "b": encode_wav(np.full(900, -0.5))}
    )
    result = [np.concatenate([block.samples for block in decode(u.audio)]) for u in Corpus.read(directory)]
    assert [(len(samples), *np.unique(samples)) for samples in result] == [(800, 0.25), (900, -0.5)]


def test_check_reports_truncation_and_escapes_labels(tmp_path):
    content = encode_wav(np.random.default_rng(0).normal(0, 0.1, 16000))
    table = "path\tlanguage\nhalf.wav\tfr\nwhole.wav\t\x1b[31mzh\n"
    write_files(tmp_path, {"half.wav": content[:16044], "whole.wav": content, "t.tsv": table})
    result = lidframe.check(tmp_path / "t.tsv")
    assert [(s.language, s.durations.sum()) for s in result.summaries["t"]] == [("\x1b[31mzh", 2), ("fr", 1)]
    assert result.problems == {
        "truncated audio": ["t: half.wav: its header states 32,000 bytes, but it contains 16,000."]
    }
    output = run_cli("check", tmp_path / "t.tsv", status=1).stdout
    assert "fr (French)" in output and "\\x1b[31mzh" in output and "\x1b" not in output
