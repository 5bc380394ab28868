"""Shards that the real `datasets` and `webdataset` wrote, and the values that they yield."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import TINY, write_files
from shards import encode_tone, get_languages
from tones import EXHAUSTIVE

import lidframe
from lidframe import Corpus

pytestmark = pytest.mark.filterwarnings("ignore:skipped files outside the training split")


@pytest.fixture(scope="module")
def peers(small_corpus, tmp_path_factory):
    """Both packages, and the same clips in two shards from each."""
    datasets, webdataset = pytest.importorskip("datasets"), pytest.importorskip("webdataset")
    root = tmp_path_factory.mktemp("peers")
    (root / "tar").mkdir()
    with webdataset.ShardWriter(str(root / "tar" / "train-%06d.tar"), maxcount=20, verbose=0) as writer:
        for u in small_corpus:
            labels = {"language": u.language, "speaker": u.speaker}
            writer.write(
                {"__key__": u.id, "ogg": u.audio.read_bytes(), "json": labels, "txt": "a transcript"}
            )
    rows = [
        {
            "audio": {"bytes": u.audio.read_bytes(), "path": u.id},
            "language": u.language,
            "speaker_id": u.speaker,
        }
        for u in small_corpus
    ]
    dataset = datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))
    dataset = dataset.cast_column("language", datasets.ClassLabel(names=["es", "de", "en"]))
    (data := root / "parquet" / "data").mkdir(parents=True)
    for index in range(2):
        dataset.shard(2, index).to_parquet(data / f"train-{index:05d}-of-00002.parquet", batch_size=7)
    dataset.select([0]).to_parquet(data / "test-00000-of-00001.parquet")
    return SimpleNamespace(datasets=datasets, webdataset=webdataset, root=root, dataset=dataset)


@pytest.fixture(scope="module")
def expected_results(model, small_corpus):
    return [(r.language, pytest.approx(r.probabilities, abs=1e-5)) for r in model.identify_many(small_corpus)]


@pytest.mark.parametrize("pattern", ["tar/train-{000000..000001}.tar", "parquet/data/train-*.parquet"])
def test_shards_have_the_labels_and_results_of_their_files(
    peers, pattern, model, small_corpus, expected_results
):
    corpus = Corpus.read(peers.root / pattern.partition("/")[0])
    assert [(u.id, u.language, u.speaker) for u in corpus] == [
        (u.id, u.language, u.speaker) for u in small_corpus
    ]
    results = lidframe.identify(peers.root / pattern, model)
    assert [(result.language, result.probabilities) for result in results] == expected_results
    assert [result.key for result in results] == [u.id for u in small_corpus]


def test_values_that_they_yield_are_identified(peers, model, expected_results):
    samples = peers.webdataset.WebDataset(str(peers.root / "tar" / "train-000000.tar"), shardshuffle=False)
    rows = peers.dataset.select(range(5))
    for values, count in [(samples, 20), (rows, 5), (rows["audio"], 5), (rows.to_iterable_dataset(), 5)]:
        assert [(r.language, r.probabilities) for r in model.identify_many(values)] == expected_results[
            :count
        ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_model_is_pickled_to_the_processes_of_map(peers, model, expected_results):
    dataset = peers.dataset.select(range(4)).map(
        lambda row: {"identified": model.identify(row["audio"]).language}, num_proc=2, remove_columns="audio"
    )
    assert list(dataset["identified"]) == [language for language, _ in expected_results[:4]]


def test_run_audit_and_embed_give_the_same_from_shards_as_from_files(peers, model, small_corpus, tmp_path):
    tar_directory, parquet_directory = peers.root / "tar", peers.root / "parquet"
    files, shards = (
        lidframe.run("gsv-svm", data, options=TINY, cache=tmp_path / "cache").trials["svm"]["held-out"].scores
        for data in (small_corpus, parquet_directory)
    )
    np.testing.assert_allclose(shards, files, atol=1e-4)
    audit = lidframe.audit(tar_directory, "gsv-svm", options=TINY, cache=tmp_path / "cache")
    assert {finding.utterance.id for finding in audit.findings} == {u.id for u in small_corpus}
    assert "unreadable" not in audit.problems

    shard = tar_directory / "train-000001.tar"
    vectors = lidframe.embed([shard], model, output=tmp_path / "a.npz").vectors
    np.testing.assert_allclose(vectors[-1], model.embed(small_corpus[-1])[0], atol=1e-5)
    with np.load(tmp_path / "a.npz") as arrays:
        assert (arrays["shard"][-1], arrays["key"][-1]) == (str(shard), small_corpus[-1].id)
    assert len(Corpus.read(tmp_path / "a.npz")) == 16


@pytest.mark.parametrize(
    "names",
    [
        ["data/train-00000-of-00001", "data/other-00000-of-00001", "data/train_x-00000-of-00001"],
        ["train/a", "test/train-00000-of-00001", "extra"],
        ["fr/my_training.1", "fr/dev-0", "fr/contest", "de/train7"],
        ["a", "b/c"],
    ],
)
def test_training_split_is_that_of_datasets(peers, tmp_path, names):
    content = (peers.root / "parquet" / "data" / "test-00000-of-00001.parquet").read_bytes()
    write_files(tmp_path, {f"{name}.parquet": content for name in names})
    data_files = peers.datasets.data_files
    splits = data_files.DataFilesDict.from_patterns(
        data_files.get_data_patterns(str(tmp_path)), str(tmp_path)
    )
    assert {u.audio.path for u in Corpus.read(tmp_path)} == set(map(Path, splits["train"]))


def test_audio_folder_is_labelled_by_metadata_parquet(peers, tmp_path):
    files = {f"clips/{index}.wav": encode_tone(language) for index, language in enumerate(get_languages(3))}
    table = peers.datasets.Dataset.from_dict(
        {"file_name": [*files], "label": get_languages(3), "speaker": [1, 2, None]}
    )
    write_files(tmp_path, files)
    table.class_encode_column("label").to_parquet(tmp_path / "metadata.parquet")
    for path in (tmp_path, tmp_path / "metadata.parquet"):
        assert [(u.language, u.speaker) for u in Corpus.read(path)] == [("de", "1"), ("en", "2"), ("es", "")]
    assert [result.language for result in lidframe.identify(tmp_path, EXHAUSTIVE)] == get_languages(3)
