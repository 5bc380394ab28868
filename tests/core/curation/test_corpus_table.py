"""Every format of corpus, as a table that keeps its columns and is read the same from another directory."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import read_rows, write_files
from shards import build_members, build_rows, write_parquet, write_tar

from lidframe import Corpus, LidframeError
from lidframe.audio.sources import make_absolute
from lidframe.curation.audit_files import write_audit
from lidframe.curation.corpus_table import CorpusTable
from lidframe.curation.findings import Audit, Finding
from lidframe.storage.text import format_rows

KALDI = {"k/utt2lang": "a de\nb fr\n", "k/text": "a d e\nb f r\n"}
LHOTSE_CUT = {
    "id": "a",
    "start": 1,
    "duration": 2,
    "channel": 0,
    "recording": {"sources": [{"type": "command", "channels": [0], "source": "cat a.wav"}]},
    "supervisions": [{"id": "s", "start": 0, "duration": 1, "language": "de", "text": "Hallo"}],
}
#: The path to read, the files, and cells that the first row must keep.
CORPORA = {
    "table": (
        "t.csv",
        {"t.csv": 'Text,Path,Lang,Note,start_ms,duration\n"=1, ""a""",a.wav,de,mine,500,2\nb,b.wav,fr,,,\n'},
        {"Text": '=1, "a"', "Lang": "de", "Note": "mine", "start_ms": "500"},
    ),
    "phones": ("t.tsv", {"t.tsv": "phones\tlanguage\tage\na b\tde\t3\n"}, {"age": "3"}),
    "directories": ("d", {"d/de/ana/a.wav": "", "d/fr/ben/b.wav": ""}, {}),
    "AudioFolder": (
        "d",
        {"d/train/a.wav": "", "d/train/metadata.csv": "file_name,label,confidence\na.wav,de,0.5\n"},
        {"file_name": "a.wav", "label": "de", "confidence": "0.5"},
    ),
    "NeMo": (
        "m.json",
        {"m.json": '{"audio_filepath": "a.wav", "offset": 1, "duration": 2, "label": "de", "Text": "a\\nb"}'},
        {"Text": "a\nb", "offset": "1"},
    ),
    "Common Voice": (
        "cv",
        {"cv/de/train.tsv": "client_id\tpath\tsentence\nana\ta.mp3\tHallo\n", "cv/de/clips/a.mp3": ""},
        {"client_id": "ana", "sentence": "Hallo"},
    ),
    "Spontaneous Speech": (
        "s",
        {"s/ss-corpus-de.tsv": "client_id\taudio_file\tlanguage\nana\ta.mp3\tGerman\n", "s/audios/a.mp3": ""},
        {"original_language": "German"},
    ),
    "FLEURS": (
        "f",
        {"f/de_de/train.tsv": "7\ta.wav\tHallo!\thallo\th a\t16000\tMALE\n", "f/de_de/audio/train/a.wav": ""},
        {"transcription": "hallo", "gender": "MALE"},
    ),
    "Kaldi": (
        "k",
        KALDI | {"k/wav.scp": "x cat a.wav |\ny w.ark:7\n", "k/segments": "a x 0 1.5\nb y 2 3 B\n"},
        {},
    ),
    "Kaldi files": ("k", KALDI | {"k/wav.scp": "a a.wav\nb b.wav\n"}, {}),
    "Kaldi vectors": ("k/x.ark", KALDI | {"k/x.ark": "a [ 1 2 ]\nb [ 3 4 ]\n"}, {}),
    "Kaldi transcripts": ("k", KALDI, {}),
    "Lhotse": ("cuts.jsonl", {"cuts.jsonl": json.dumps(LHOTSE_CUT)}, {"text": "Hallo"}),
    "WebDataset": ("tars/*.tar.gz", {}, {"text": "Hallo"}),
    "Parquet": ("s.parquet", {}, {"text": "Hallo", "original_start": "3"}),
    "NumPy": (
        "v.npy",
        {"v.tsv": "language\tpath\tstart\nde\ta.wav\t3\nfr\tb.wav\t4\n"},
        {"original_path": "a.wav", "original_start": "3"},
    ),
}


def describe_utterances(corpus):
    return [
        (u.id, u.language, u.speaker, u.domain, u.span, u.tokens, str(make_absolute(u.audio)), str(u.vector))
        for u in corpus
    ]


def write_table(table, path):
    path.parent.mkdir(exist_ok=True)
    rows = zip(*(table.columns[name] for name in table.header), strict=True)
    path.write_text(format_rows([table.header.values(), *rows]), "utf-8")
    return path


@pytest.mark.parametrize("format_name", CORPORA)
def test_table_keeps_every_column_and_is_read_from_any_directory(format_name, tmp_path, monkeypatch):
    name, files, expected_cells = CORPORA[format_name]
    monkeypatch.chdir(write_files(tmp_path, files))
    np.save("v.npy", np.eye(2))
    for shard_name in "ab":
        members = [("000.extra.json", b'{"text": "Hallo"}'), *build_members(2)]
        write_tar(Path("tars", f"{shard_name}.tar.gz"), members, "w:gz")
    write_parquet(Path("s.parquet"), [row | {"text": "Hallo", "start": 3} for row in build_rows(2)])
    corpus = Corpus.read(name, allow_commands=True, transcripts="transcripts" in format_name)
    table = CorpusTable(corpus.utterances)
    for directory in {Path("downloads"), *(Path(file).parent for file in files)}:
        copy = Corpus.read(write_table(table, directory / "corrected.tsv"), allow_commands=True)
        assert describe_utterances(copy) == describe_utterances(corpus)
        assert expected_cells.items() <= copy[0].cells.items()
    assert CorpusTable(copy.utterances).header == table.header

    for column in table.language_columns:
        table.columns[column][0] = "qaa"
    relabelled = Corpus.read(write_table(table, Path("relabelled.tsv")), allow_commands=True)[0]
    assert relabelled.language == "qaa"
    assert corpus[0].language not in relabelled.cells.values()

    write_audit(Path("audit.tsv"), Audit("", list(map(Finding, corpus)), []), corpus, None, True)
    assert ("data:audio" in Path("audit.html").read_text("utf-8")) == (
        format_name in ("WebDataset", "Parquet")
    )
    ranked = Corpus.read("audit.tsv", allow_commands=True)
    assert describe_utterances(ranked) == describe_utterances(corpus)
    assert set(expected_cells.values()) <= set(ranked[0].cells.values())
    assert list(read_rows("audit.tsv")[0])[:5] == ["utt", "path", "language", "suggested", "confidence"]


def test_table_gains_no_column_that_it_does_not_need(tmp_path):
    write_files(tmp_path, {"t.tsv": "utt\tLang\tpath\tspk\tbegin\na\tde\ta.wav\tana\t1.50\n"})
    table = CorpusTable(Corpus.read(tmp_path / "t.tsv").utterances)
    assert list(table.header.values()) == ["utt", "Lang", "path", "spk", "begin"]


@pytest.mark.parametrize(
    ("row", "message"),
    [("a\twav.scp", "--allow-commands"), ("b\tx.ark", "no utterance 'b'"), ("a\ty.npz", "no such file")],
)
def test_invalid_reference_names_its_cause(row, message, tmp_path):
    write_files(tmp_path, {"wav.scp": "a cat a.wav |", "x.ark": "a [ 1 ]\n", "t.tsv": f"utt\tpath\n{row}"})
    with pytest.raises(LidframeError, match=message):
        Corpus.read(tmp_path / "t.tsv")
