"""WebDataset and Parquet shards as corpora: labels, splits, and damage."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from conftest import write_files
from hypothesis import given
from hypothesis import strategies as st
from shards import build_members, build_rows, encode_tone, get_languages, write_parquet, write_tar
from tones import EXHAUSTIVE, RATE, synthesize_turns

import lidframe
from lidframe import AudioError, Corpus, LidframeError, LidframeWarning
from lidframe.audio import shards
from lidframe.audio.sources import open_source
from lidframe.corpus.formats.shards import iterate_shard

FRENCH = encode_tone("fr")


def read_audio(utterance):
    with open_source(utterance.audio) as file:
        return file.readall()


def list_outcomes(path):
    """Each sample's key, and its language or its error."""
    return [(result.key, result.error or result.language) for result in lidframe.identify(path, EXHAUSTIVE)]


@pytest.fixture(scope="module", params=["a.tar", "a.tar.gz", "a.tar.xz", "a.tar.zst", "a.parquet"])
def shard_and_contents(request, tmp_path_factory):
    path, contents = tmp_path_factory.mktemp("shard") / request.param, [b"%d" % i * i for i in range(1, 41)]
    if path.suffix == ".parquet":
        return write_parquet(path, [{"audio": content} for content in contents], row_group_size=17), contents
    mode = "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}"
    return write_tar(path, [(f"{i}.wav", content) for i, content in enumerate(contents)], mode), contents


@given(st.lists(st.integers(0, 39), max_size=8))
def test_samples_are_read_in_any_order(shard_and_contents, indices):
    path, contents = shard_and_contents
    corpus = Corpus.read(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_CACHE_BYTES", 0)
        assert [read_audio(corpus[index]) for index in indices] == [contents[index] for index in indices]


def test_rewritten_shard_is_not_read_from_the_cache(tmp_path):
    for content in (b"first", b"second"):
        assert (
            read_audio(Corpus.read(write_parquet(tmp_path / "a.parquet", [{"audio": content}]))[0]) == content
        )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"json": {"Locale": "fr", "client_id": 7, "label": "x", "start": 90, "end": 91}}, ("fr", "7", "")),
        ({"meta.json": {"info": {"lang": "fr"}, "speaker": {"id": "a"}, "domain": "tv"}}, ("fr", "a", "tv")),
        ({"json": {"speaker": {"language": "de"}, "language": "fr"}}, ("fr", "", "")),
        ({"language.txt": "\ufefffr\r\n", "spk": "a", "txt": "bonjour"}, ("fr", "a", "")),
        ({"cls": "3", "pyd": "never unpickled"}, ("3", "", "")),
        ({"json": {"language": None, "speaker_id": 12.0}}, ("", "12", "")),
    ],
)
def test_labels_come_from_json_or_text_members(tmp_path, fields, expected):
    texts = {field: value if isinstance(value, str) else json.dumps(value) for field, value in fields.items()}
    members = [("d.1/a.WAV", FRENCH), *((f"d.1/a.{field}", text.encode()) for field, text in texts.items())]
    (u,) = Corpus.read(write_tar(tmp_path / "a.tar", members))
    assert (u.id, (u.language, u.speaker, u.domain), u.start, u.end) == ("d.1/a", expected, 0, None)


def test_samples_that_share_a_key_keep_their_own_audio_and_labels(tmp_path):
    members = []
    for stem, language in [("a", "de"), ("a", "en"), ("b.1", "es"), ("b.2", "fr"), ("a", "zh")]:
        members += [
            (f"{stem}.wav", encode_tone(language)),
            (f"{stem}.json", b'{"lang": "%s"}' % language.encode()),
        ]
    members += [("._a.wav", b"macOS"), ("d/._a.wav", b"macOS"), ("__meta__/a.wav", b""), ("LICENSE", b"")]
    corpus = Corpus.read(write_tar(tmp_path / "a.tar", members))
    assert [u.id for u in corpus] == ["a", "a#1", "b.1.wav", "b.2.wav", "a#3"]
    assert (
        [u.language for u in corpus]
        == [r.language for r in EXHAUSTIVE.identify_many(corpus)]
        == get_languages(5)
    )


def test_member_names_and_links_are_never_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (outside := tmp_path / "outside.wav").write_bytes(encode_tone("zh"))
    link = tarfile.TarInfo("link.wav")
    link.type, link.linkname = tarfile.SYMTYPE, str(outside)
    members = [("../outside.wav", FRENCH), (str(outside), FRENCH), (link, b"")]
    outcomes = list_outcomes(write_tar(tmp_path / "shards" / "a.tar", members))
    assert outcomes[:2] == [("../outside", "fr"), (str(tmp_path / "outside"), "fr")]
    assert "is a link" in outcomes[2][1]
    rows = [{"audio": {"bytes": content, "path": str(outside)}} for content in (FRENCH, None)]
    first, second = list_outcomes(write_parquet(tmp_path / "shards" / "a.parquet", rows))
    assert first[1] == "fr"
    assert "never opened" in second[1]
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["a.parquet", "a.tar", "outside.wav"]


def test_damaged_sample_costs_only_that_sample(tmp_path):
    members = dict(build_members(6)) | {"001.wav": b"noise", "002.json": b"{"}
    del members["004.wav"]
    outcomes = dict(list_outcomes(path := write_tar(tmp_path / "a.tar", members.items())))
    assert [outcomes[key] for key in ("000", "003", "005")] == ["de", "fr", "de"]
    assert "not audio" in outcomes["001"]
    assert ".json member is damaged" in outcomes["002"]
    assert "no audio member" in outcomes["004"]
    with pytest.warns(LidframeWarning, match=r"damaged shards or samples \(1\): .*a\.tar::002"):
        problems = lidframe.check(path).problems
    assert len(problems["unreadable audio"]) == 2
    assert len(problems["damaged shards or samples"]) == 1


@pytest.fixture(scope="module")
def intact_tar(tmp_path_factory):
    """A tar file of four samples, and its members' headers."""
    with tarfile.open(
        path := write_tar(tmp_path_factory.mktemp("tar") / "a.tar", build_members(4))
    ) as archive:
        return path, archive.getmembers()


@given(st.integers(0, 7), st.sampled_from([0, 1, 511, 512, 513, 1024, 3000]))
def test_tar_truncated_anywhere_is_reported_and_keeps_its_complete_samples(intact_tar, index, distance):
    path, headers = intact_tar
    length = headers[index].offset + distance
    (truncated := path.with_name("b.tar")).write_bytes(path.read_bytes()[:length])
    *utterances, last = iterate_shard(truncated)
    assert (last.audio.key, "truncated" in last.audio.error) == (None, True)
    complete = [h.name for h in headers if h.name.endswith("wav") and h.offset_data + h.size <= length]
    assert [f"{u.id}.wav" for u in utterances if not u.audio.error] == complete


@pytest.mark.parametrize("index", [0, 3, 7])
def test_reading_continues_after_an_invalid_header(intact_tar, tmp_path, index):
    path, headers = intact_tar
    content = bytearray(path.read_bytes())
    content[headers[index].offset] ^= 1
    (tmp_path / "a.tar").write_bytes(content)
    *results, last = lidframe.identify(tmp_path / "a.tar", EXHAUSTIVE)
    assert f"invalid header at byte {headers[index].offset:,}" in last.error
    expected = [None if index == 2 * row + 1 else language for row, language in enumerate(get_languages(4))]
    assert [result.language for result in results] == expected
    with pytest.warns(LidframeWarning, match="invalid header"):
        assert all(u.language for u in Corpus.read(tmp_path / "a.tar"))


def test_concatenated_tars_are_read_and_a_preallocated_one_is_truncated(intact_tar, tmp_path):
    path, headers = intact_tar
    write_files(
        tmp_path,
        {"a.tar": path.read_bytes() * 2, "b.tar": path.read_bytes()[: headers[2].offset] + bytes(3 << 20)},
    )
    assert [outcome for _, outcome in list_outcomes(tmp_path / "a.tar")] == get_languages(4) * 2
    assert "truncated" in list_outcomes(tmp_path / "b.tar")[1][1]


def test_truncated_compressed_tar_and_parquet_are_reported_and_the_next_shard_is_read(tmp_path):
    noise = np.random.default_rng(0).bytes(100_000)
    paths = [
        write_tar(tmp_path / "a.tgz", [("a.wav", FRENCH), ("b.wav", noise)], "w:gz"),
        write_parquet(tmp_path / "b.parquet", build_rows(2)),
    ]
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    write_tar(tmp_path / "c.tar", build_members(1))
    results = lidframe.identify(tmp_path, EXHAUSTIVE)
    assert [(Path(r.shard).name, r.key, r.language) for r in results] == [
        ("a.tgz", "a", "fr"),
        ("a.tgz", "b", None),
        ("a.tgz", None, None),
        ("b.parquet", None, None),
        ("c.tar", "000", "de"),
    ]
    assert all("truncated" in result.error for result in results[2:4])
    with pytest.warns(LidframeWarning), pytest.raises(LidframeError, match=r"no utterances.*truncated"):
        Corpus.read(paths[1])


@pytest.mark.parametrize("column_index", [0, 2], ids=["audio", "language"])
def test_damaged_parquet_page_costs_only_its_row_group(tmp_path, column_index):
    path = write_parquet(tmp_path / "a.parquet", build_rows(6), row_group_size=2)
    offset = pyarrow.parquet.read_metadata(path).row_group(1).column(column_index).dictionary_page_offset
    content = bytearray(path.read_bytes())
    content[offset : offset + 16] = b"\xff" * 16
    path.write_bytes(content)
    results = lidframe.identify(path, EXHAUSTIVE)
    assert {r.row: r.language for r in results if not r.error} == {0: "de", 1: "en", 4: "zh", 5: "de"}
    assert {"damaged" in result.error for result in results if result.error} == {True}


def test_sample_over_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MAX_SAMPLE_BYTES", 3 * len(FRENCH))
    contents = [FRENCH, encode_tone("fr", 2), FRENCH]
    write_tar(tmp_path / "a.tar", [(f"{index}.wav", content) for index, content in enumerate(contents)])
    write_parquet(tmp_path / "b.parquet", [{"audio": content} for content in contents])
    outcomes = [outcome for _, outcome in list_outcomes(tmp_path)]
    assert ["limit" if "limit" in outcome else outcome for outcome in outcomes] == ["fr", "limit", "fr"] * 2


def test_file_without_audio_is_skipped_in_a_directory_and_an_error_if_named(tmp_path):
    paths = [
        write_tar(tmp_path / "code.tar", [("a.py", b"")]),
        write_parquet(tmp_path / "b.parquet", [{"x": 1}]),
    ]
    assert all("audio" in result.error for result in lidframe.identify(paths, EXHAUSTIVE))
    write_files(tmp_path, {"c.wav": FRENCH})
    with pytest.warns(LidframeWarning, match=r"without audio \(2\)"):
        assert list_outcomes(tmp_path) == [(None, "fr")]


def test_parquet_keys_and_other_audio_columns(tmp_path):
    samples = {"array": synthesize_turns(("es", 0.5)).tolist(), "sampling_rate": RATE}
    tables = [
        [{"id": "x", "audio": {"bytes": FRENCH, "path": "a.wav"}}],
        [
            {"id": 7, "audio": {"bytes": FRENCH, "path": "a.wav"}},
            {"id": 8, "audio": {"bytes": FRENCH, "path": None}},
        ],
        [{"audio": samples}, {"audio": None}],
        [{"__key__": "k", "clean.flac": {"bytes": FRENCH, "path": None}, "json": {"language": "fr"}}],
    ]
    paths = [write_parquet(tmp_path / f"{index}.parquet", rows) for index, rows in enumerate(tables)]
    assert list_outcomes(paths) == [
        ("x", "fr"), ("a.wav", "fr"), ("8", "fr"), ("0", "es"), ("1", "its row has no audio."), ("k", "fr"),
    ]  # fmt: skip
    assert Corpus.read(paths[3]).languages == ["fr"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["data/train-00000-of-00001", "data/other-00000-of-00001", "data/train_x-00000-of-00001"], [""]),
        (["fr/train-0", "zh/train-0", "zh/test-0", "zh/extra"], ["fr", "zh"]),
        (["train/fr/0", "train/zh/0", "dev/en/0"], ["fr", "zh"]),
        (["data/fr/0", "data/fr/1", "data/zh/0"], ["fr", "fr", "zh"]),
    ],
)
@pytest.mark.filterwarnings("ignore:skipped files outside the training split")
def test_directory_gives_its_training_shards_and_default_languages(tmp_path, names, expected):
    for name in names:
        write_tar(tmp_path / f"{name}.tar", [("a.wav", FRENCH)])
    corpus = Corpus.read(tmp_path)
    assert [u.language for u in corpus] == expected
    assert [u.audio.path for u in corpus] == [tmp_path / f"{name}.tar" for name in names[: len(expected)]]


def test_archive_beside_a_corpus_of_files_is_not_read_as_well(tmp_path):
    write_tar(write_files(tmp_path, {"fr/a.wav": FRENCH}) / "backup.tar", [("fr/a.wav", FRENCH)])
    with pytest.warns(LidframeWarning, match="read only if named"):
        assert [u.id for u in Corpus.read(tmp_path)] == ["fr/a.wav"]


def test_lists_and_patterns_name_several_shards(tmp_path):
    paths = [write_tar(tmp_path / f"test-{index:02d}.tar", build_members(1)) for index in (9, 10)]
    for data in (paths, *(tmp_path / f"test-{part}.tar" for part in ("*", "{09..10}", "{09,10}"))):
        corpus = Corpus.read(data)
        assert (corpus.name, [u.id for u in corpus]) == ("test", ["test-09.tar::000", "test-10.tar::000"])
    with pytest.raises(LidframeError, match=r"test-11\.tar: no such file"):
        Corpus.read(tmp_path / "test-{09..11}.tar")
    with pytest.raises(LidframeError, match="Only shards"):
        Corpus.read([paths[0], __file__])


def test_table_names_samples_in_shards(tmp_path):
    paths = [
        write_tar(tmp_path / "a.tar", build_members(3, "./d/")),
        write_parquet(tmp_path / "b.parquet", build_rows(3)),
    ]
    Corpus.read(paths).with_languages(["en", "es"]).write(tmp_path / "kept.tsv")
    assert [r.language for r in EXHAUSTIVE.identify_many(Corpus.read(tmp_path / "kept.tsv"))] == [
        "en",
        "es",
    ] * 2
    (absent,) = Corpus.read(write_files(tmp_path, {"absent.tsv": "path\na.tar::x\n"}) / "absent.tsv")
    with pytest.raises(AudioError, match=r"a\.tar::x: the shard has no sample"):
        EXHAUSTIVE.identify(absent)
