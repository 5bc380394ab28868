"""Reading corpora, assigning folds, and `check`."""

import gzip
import json
import shlex
import shutil
import sys

import numpy as np
import pytest
import soundfile
from conftest import CORPUS, TINY, read_clip, run_cli, write_files
from hypothesis import example, given
from hypothesis import strategies as st

import lidframe
from lidframe import Corpus, LidframeError, Utterance
from lidframe.corpus.folds import split_train_test
from lidframe.storage.text import read_text

CLEAN_TABLE = (
    "path\tlanguage\tspeaker\tstart\na b.wav\tno\t007\t1.5\nb.wav\tFrançais\tNA\t\nc.wav\tnan\t\t0\n"
)


def summarize_corpus(corpus):
    return [(u.audio.name, u.language, u.speaker, u.start) for u in corpus]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_TABLE,
        CLEAN_TABLE.replace("\t", ","),
        CLEAN_TABLE.replace("\t", ";").replace("1.5", "1,5"),
        "sep=;\n" + CLEAN_TABLE.replace("\t", ";"),
        CLEAN_TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN_TABLE.replace("\n", "\r"),
        CLEAN_TABLE.encode("utf-16"),
        CLEAN_TABLE.encode("cp1252"),
        CLEAN_TABLE.replace("ç", "c\u0327"),
        CLEAN_TABLE.replace("path\tlanguage", " Path \tLANGUAGE"),
        "My corpus, 2026\n\n" + CLEAN_TABLE.replace("\nb.wav", "\n\t\t\t\n\nb.wav"),
        CLEAN_TABLE.replace("a b.wav", '"a b.wav"').replace("\n", "\t\t\n"),
    ],
)
def test_table_is_read_in_any_encoding_and_dialect(tmp_path, content):
    expected = [("a b.wav", "no", "007", 1.5), ("b.wav", "Français", "NA", 0), ("c.wav", "nan", "", 0)]
    assert summarize_corpus(Corpus.read(write_files(tmp_path, {"t.csv": content}) / "t.csv")) == expected


@pytest.mark.parametrize(
    "sentences",
    [
        ['"Oui," dit-elle.', "plain", 'a "quoted" word'],
        ['"Never closed', "plain", "plain too"],
        ['"Opened here', "plain", 'closed here"'],
        ['"', '"a" and "b"', '"'],
    ],
)
@pytest.mark.parametrize("row_format", ["{0}.wav\t{1}\tfr\n", '"{0}.wav"\t{1}\t"fr"\n'])
def test_quotation_marks_in_unquoted_tsv_are_text(tmp_path, sentences, row_format):
    rows = "".join(row_format.format(index, sentence) for index, sentence in enumerate(sentences))
    path = write_files(tmp_path, {"t.tsv": "path\tsentence\tlanguage\n" + rows}) / "t.tsv"
    assert summarize_corpus(Corpus.read(path)) == [(f"{index}.wav", "fr", "", 0) for index in range(3)]
    assert [row["sentence"] for row in lidframe.read_table(path, ["path"]).rows.values()] == sentences


@pytest.mark.parametrize(
    "starts",
    [("1,203.25", "1,500", "2.125"), ("1.203,25", "1.500", "2,125"), ("1\xa0203,25", "1 500", "2,125")],
)
def test_times_may_have_digit_grouping(tmp_path, starts):
    rows = "".join(f"{index}.wav\t{start}\n" for index, start in enumerate(starts))
    corpus = Corpus.read(write_files(tmp_path, {"t.tsv": f"path\tstart\n{rows}"}) / "t.tsv")
    assert [u.start for u in corpus] == [1203.25, 1500, 2.125]


@given(
    st.lists(
        st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8),
        min_size=1,
        max_size=4,
    )
)
def test_labels_round_trip_through_table(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "labels.tsv"
    corpus = Corpus.from_lists(["a.wav"] * len(labels), labels)
    corpus.write(path)
    assert [u.language for u in Corpus.read(path)] == [u.language for u in corpus]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("clip\tlanguage\na\ten\n", "column called path"),
        ("path\tlanguage\tspeakers\na\ten\tx\n", "meant to be 'speaker'"),
        ("path,language\na,b.wav,en\n", "line 2: more cells"),
        ("path\tlanguage\tstart\na\ten\t1,234\n", "ambiguous"),
        ("path\tlanguage\tstart\na\ten\tsoon\n", "line 2.*not a plain number"),
        ("path\tlanguage\tstart\tend\na\ten\t5\t2\n", "line 2.*can't start"),
        ('path,language\n"a,en\nb,fr\n', "quotation"),
        ('path\tlanguage\tnote\na\t"en\nb\tfr"\n', "line 2.*extends into the next row"),
        ("utt\tpath\nx\ta\nx\tb\n", "repeat: x"),
        ("path\tlanguage\n\ten\n", "blank"),
        ("path\tlanguage\n", "no utterances"),
        (b"PK\3\4\0\0\xff\x81", "isn't a text file"),
    ],
)
def test_invalid_table_error_names_cause(tmp_path, content, message):
    with pytest.raises(LidframeError, match=message):
        Corpus.read(write_files(tmp_path, {"t.tsv": content}) / "t.tsv")


KALDI_FILES = {
    "wav.scp": "rec  my file.wav\r\n",
    "segments": "a rec 0 2.5\nb rec 2.5 -1 1\n",
    "utt2lang": "a chinese.mandarin.taiwan\nb\tno\n",
    "utt2spk": "a s1\nb b\n",
    "utt2domain": "a source\nb target\n",
    "text": "a k aa\nb\n",
}


def test_kaldi_directory_is_read(tmp_path):
    a, b = Corpus.read(write_files(tmp_path, KALDI_FILES))
    assert (str(a.audio), a.language, a.speaker, a.end) == (
        "my file.wav",
        "chinese.mandarin.taiwan",
        "s1",
        2.5,
    )
    assert (b.language, b.speaker, b.domain, b.start, b.end, b.channel) == ("no", "", "target", 2.5, None, 1)
    assert [u.tokens for u in Corpus.read(tmp_path, transcripts=True)] == [["k", "aa"], []]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"wav.scp": "rec sox a.wav -t wav - |\n"}, "--allow-commands"),
        ({"utt2lang": "a en\n"}, "no line for b"),
        ({"utt2lang": "a en\na fr\n"}, "twice"),
        ({"segments": "a other 0 1\n"}, "other, which wav.scp"),
        ({"segments": "a rec 0,5 1\n"}, "decimal points"),
    ],
)
def test_invalid_kaldi_directory_error_names_cause(tmp_path, files, message):
    with pytest.raises(LidframeError, match=message):
        Corpus.read(write_files(tmp_path, KALDI_FILES | files))


def test_command_runs_once_per_run_and_invalidates_cache(tmp_path, evaluation_corpus):
    script = "import sys; open(sys.argv[1] + '.log', 'a').write('x'); sys.stdout.buffer.write(open(sys.argv[1] + '.wav', 'rb').read())"  # noqa: E501
    files = dict.fromkeys(["wav.scp", "segments", "utt2lang"], "")
    for language in ("en", "es", "de"):
        soundfile.write(
            tmp_path / f"{language}.wav",
            np.concatenate([read_clip(f"{language}-00{n}") for n in range(6)]),
            8000,
        )
        files["wav.scp"] += (
            f"{language} {shlex.join([sys.executable, '-c', script, str(tmp_path / language)])} |\n"
        )
        files["segments"] += "".join(f"{language}{n} {language} {3 * n} {3 * n + 3}\n" for n in range(6))
        files["utt2lang"] += "".join(f"{language}{n} {language}\n" for n in range(6))
    corpus = Corpus.read(write_files(tmp_path / "data", files), allow_commands=True)

    def measure_training_seconds():
        return lidframe.run("gsv-svm", corpus, evaluation_corpus, exp=tmp_path / "exp", options=TINY).stages[
            "gsv"
        ]["seconds"]

    assert measure_training_seconds() and (tmp_path / "en.log").read_bytes() == b"x"
    assert measure_training_seconds() is None
    shutil.copy(tmp_path / "es.wav", tmp_path / "en.wav")
    assert measure_training_seconds()


def test_directory_names_supply_languages_and_speakers(tmp_path):
    names = [
        "no/anna/a.WAV",
        "no/b.mp3",
        "no/._b.mp3",
        "no/notes.txt",
        "fr/abcdefghijk__U__S1---0001.0-0009.0.wav",
    ]
    labels = [(u.language, u.speaker) for u in Corpus.read(write_files(tmp_path, dict.fromkeys(names, "")))]
    assert labels == [("fr", "abcdefghijk"), ("no", "no/anna"), ("no", "")]


def test_common_voice_and_fleurs_are_read(tmp_path):
    table = 'client_id\tpath\tsentence\tlocale\nc1\ta.mp3\t"Unclosed\tzh-CN\nc2\tb.mp3\tfine\tzh-CN\n'
    write_files(tmp_path / "cv", {"v9/zh-CN/train.tsv": table, "v9/zh-CN/clips/a.mp3": ""})
    assert summarize_corpus(Corpus.read(tmp_path / "cv")) == [
        ("a.mp3", "zh-CN", "c1", 0),
        ("b.mp3", "zh-CN", "c2", 0),
    ]
    write_files(tmp_path / "cy_gb", {"test.tsv": '7\t1.wav\t"Hi\thi\th i\t9\tMALE\n', "audio/test/1.wav": ""})
    (utterance,) = Corpus.read(tmp_path / "cy_gb" / "test.tsv")
    assert utterance.audio.exists() and utterance.language == "cy_gb"


def test_lhotse_supervisions_and_cuts_are_read(tmp_path):
    sources = [{"type": "file", "channels": [n], "source": f"channel{n}.wav"} for n in (0, 1)]
    recording = {"id": "r", "sources": sources}
    supervision = {"id": "s", "recording_id": "r", "start": 1, "duration": 2, "channel": 1, "language": "no"}
    cut = {"id": "c", "start": 10, "duration": 5, "recording": recording, "supervisions": [supervision]}
    files = {"recordings_a.jsonl.gz": recording, "supervisions_a.jsonl.gz": supervision, "cuts.jsonl.gz": cut}
    write_files(tmp_path, {name: gzip.compress(json.dumps(item).encode()) for name, item in files.items()})
    for path, start in ((tmp_path, 1), (tmp_path / "cuts.jsonl.gz", 11)):
        (u,) = Corpus.read(path)
        assert (str(u.audio), u.channel, u.start, u.end, u.language) == (
            "channel1.wav",
            0,
            start,
            start + 2,
            "no",
        )


def test_precomputed_vectors_skip_frontend(tmp_path):
    labels = np.array(["no", "nan", "Français"] * 30)
    vectors = np.random.default_rng(0).normal(size=(90, 6)) + 5 * np.tile(np.eye(3, 6), (30, 1))
    np.savez(tmp_path / "train.npz", vectors=vectors[:60], language=labels[:60])
    np.save(tmp_path / "test.npy", vectors[60:])
    write_files(tmp_path, {"test.tsv": "\n".join(["language", *labels[60:]])})
    results = lidframe.run("gsv-svm", tmp_path / "train.npz", tmp_path / "test.npy", exp=tmp_path / "exp")
    assert results.systems["svm"]["test"]["error"] == 0
    model = lidframe.load(tmp_path / "exp" / "model.lid")
    assert model.identify(vectors[62]).language == "Français"
    with pytest.raises(LidframeError, match="vectors"):
        model.identify("call.wav")
    np.savez(tmp_path / "pickled.npz", vectors=vectors, language=labels.astype(object))
    with pytest.raises(LidframeError, match="Python objects"):
        Corpus.read(tmp_path / "pickled.npz")


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["", *"stuvwx"])), min_size=1, max_size=40),
    st.integers(0, 9),
)
def test_folds_keep_all_languages_and_report_shared_speakers(rows, seed):
    languages, speakers = map(np.array, zip(*rows, strict=True))
    folds, overlapping_languages = lidframe.assign_folds(languages, speakers, seed=seed)
    for fold in range(3):
        assert set(languages[folds != fold]) == set(languages)
    is_disjoint = ~np.isin(languages, overlapping_languages) & (folds >= 0)
    for speaker in set(speakers) - {""}:
        assert len(set(folds[is_disjoint & (speakers == speaker)])) <= 1


def test_single_recording_is_split_into_contiguous_ranges():
    folds, overlapping_languages = lidframe.assign_folds(["a"] * 9, None, ["recording"] * 9)
    assert overlapping_languages == ["a"] and len(set(folds)) == 3 and np.count_nonzero(np.diff(folds)) == 2


def test_hold_out_separates_speakers(train_corpus):
    training, test = split_train_test(train_corpus)
    assert not {u.speaker for u in training} & {u.speaker for u in test}
    assert test.languages == train_corpus.languages and len(training) + len(test) == len(train_corpus)


def test_check_reports_each_problem_type(tmp_path):
    valid_path = CORPUS / "test" / "en-000.ogg"
    soundfile.write(tmp_path / "silent.wav", np.zeros(8000), 8000)
    soundfile.write(tmp_path / "copy.wav", read_clip("en-000"), 8000, "FLOAT")
    write_files(tmp_path, {"empty.wav": "", "junk.wav": "junk" * 99})
    invalid = [
        Utterance(name, "en", audio=tmp_path / f"{name}.wav")
        for name in ("silent", "empty", "junk", "missing")
    ]
    duplicated_path = CORPUS / "test" / "de-000.ogg"
    duplicates = [Utterance(name, "de", audio=duplicated_path) for name in ("one", "two")]
    Corpus(
        [
            Utterance("valid", "en", "ann", audio=valid_path),
            Utterance("late", "EN", audio=valid_path, end=99),
            *invalid,
            *duplicates,
        ]
    ).write(tmp_path / "a.tsv")
    Corpus([Utterance("copy", "en", "ann", audio=tmp_path / "copy.wav")]).write(tmp_path / "b.tsv")
    report = run_cli("check", tmp_path / "a.tsv", tmp_path / "b.tsv", status=1).stdout
    for heading in [
        "silent audio (1)",
        "empty audio (1)",
        "unreadable audio (2)",
        "past the end (1)",
        "duplicate audio (1)",
    ]:
        assert heading in report
    assert "audio shared between sets (1)" in report and "ann: a and b" in report and "EN and en" in report
    assert "45 readable utterances" in run_cli("check", CORPUS / "test.tsv").stdout


@given(
    st.text(st.characters(categories=["L", "Sm"]), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example("−", "utf-8")
def test_read_text_prefers_unicode_to_code_page(tmp_path_factory, word, encoding):
    path, text = tmp_path_factory.getbasetemp() / "text", f"utt\ten\nu1\t{word}0.5\nu2\t{word}2.5\n"
    path.write_text(text, encoding)
    assert read_text(path) == text
