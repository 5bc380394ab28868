import re
import shutil

import numpy as np
import pytest
from conftest import run_cli
from pages import Page

import lidframe
from lidframe import Corpus, LidframeError, LidframeWarning, Utterance
from lidframe.storage.text import format_rows

LABELS = ["<script>alert(1)</script>", '[red]a&b"', "zh-CN"]


def make_vector_corpus(name, seed):
    rng = np.random.default_rng(seed)
    return Corpus(
        (
            Utterance(
                f"<img src={name}{n}>",
                LABELS[n % 3],
                f"{name}{n % 10}",
                ["<b>", "target"][n % 2],
                vector=rng.normal(size=5) + np.eye(5)[n % 3],
            )
            for n in range(90)
        ),
        name,
    )


def test_report_is_complete_self_contained_and_escaped(tmp_path):
    results = lidframe.run(
        "sdtmkl",
        make_vector_corpus("train", 0),
        make_vector_corpus("test", 1),
        exp=tmp_path,
        options={"projection.rank": 1},
    )
    page = Page(tmp_path / "report.html")
    assert page.tags.isdisjoint({"script", "img", "b"})
    assert page.urls == ["data:,"]  # the blank icon
    sections = [
        "DET",
        "Confusions",
        "by language",
        "by domain",
        "Worst mistakes",
        "Kernel weights",
        "Seconds by stage",
        "numpy",
    ]
    error = f"{100 * results.systems['nap-sdtmkl']['test']['error']:.1f}"
    assert [text for text in [*LABELS, *sections, error] if text not in page.text] == []
    assert not re.search(r"\bnan\b", (tmp_path / "report.html").read_text("utf-8"))

    np.save(tmp_path / "one.npy", 9 * np.eye(5)[1:2])
    assert LABELS[1] in run_cli("identify", "--model", tmp_path / "model.lid", tmp_path / "one.npy").stdout


def evaluate_tables(directory, languages, rows, key, **options):
    (directory / "scores.tsv").write_text(format_rows([["utt", *languages], *rows]), "utf-8")
    (directory / "key.tsv").write_text(format_rows([key[0], *(row.values() for row in key)]), "utf-8")
    return lidframe.evaluate_scores(directory / "scores.tsv", directory / "key.tsv", **options)


def make_key(*languages):
    return [{"utt": f"u{number}", "language": language} for number, language in enumerate(languages)]


def test_tie_is_an_error_throughout_the_report(tmp_path):
    rows = [["u0", -1, -1, -9], ["u1", -9, -1, -9]]
    evaluate_tables(tmp_path, ["en", "fr", "zh"], rows, make_key("en", "fr", "zh"), exp=tmp_path)
    page = re.sub(r"<td[^>]*>", "|", (tmp_path / "report.html").read_text("utf-8"))
    confusions = dict(re.findall(r"<th><bdi>(\w\w)</bdi><span[^|]*(\|1?\|1?\|1?\|1?)", page))
    assert confusions == {"en": "||1||", "fr": "||1||", "zh": "||||1"}
    assert "a tie" in page


@pytest.mark.parametrize(
    ("column", "values", "error"),
    [
        ("duration", [3.2, 9.7, 30, 12.5], 0),
        ("Length (s)", [3.2, 9.7, 30, 12.5], 0),
        ("de", [-0.5, -9, -9, -9], 0.25),
        ("my-dialect", [-0.5, -9, -9, -9], 0.25),
        ("words", [3, 9, 30, 12], None),
        ("id", [1, 2, 3, 4], None),
    ],
)
def test_only_languages_count_as_scores(column, values, error, tmp_path):
    rows = [[f"u{n}", *([-5, -1] if n % 2 else [-1, -5]), value] for n, value in enumerate(values)]
    arguments = tmp_path, ["fra", "ZH", column], rows, make_key("fr", "zh", "fr", "zh")
    if error is None:
        with pytest.raises(LidframeError, match=f"the column '{column}'"):
            evaluate_tables(*arguments)
    else:
        assert evaluate_tables(*arguments).systems["scores"]["key"]["error"] == error


def test_directory_holds_one_run_and_the_users_files(tmp_path):
    stages = '[[stage]]\nuse = "gaussian"\n[[stage]]\nuse = "normalize"\ninput = "source"\n'
    (short_recipe := tmp_path / "one.toml").write_text(stages.split('[[stage]]\nuse = "n')[0], "utf-8")
    (long_recipe := tmp_path / "two.toml").write_text(stages + '[[stage]]\nuse = "logistic"\n', "utf-8")
    exp, data = tmp_path / "exp", (make_vector_corpus("train", 0), make_vector_corpus("test", 1))

    def list_outputs():
        paths = (path.relative_to(exp).as_posix() for path in exp.rglob("*") if path.is_file())
        return {name for name in paths if not name.startswith((".lidframe.json", "cache"))} - {
            "report.html",
            "results.json",
            "resolved-recipe.toml",
        }

    lidframe.run(long_recipe, *data, exp=exp)
    shutil.copytree(exp / "scores" / "logistic", exp / "scores" / "kept")
    score_files, model = (
        {"scores/gaussian/test.tsv", "scores/kept/test.tsv"},
        (exp / "model.lid").read_bytes(),
    )
    lidframe.run(long_recipe, *data, exp=exp, stop_stage="gaussian")
    assert list_outputs() == score_files | {"model.lid.old"}
    assert (exp / "model.lid.old").read_bytes() == model
    lidframe.run(short_recipe, *data, exp=exp)
    assert list_outputs() == score_files | {"model.lid", "model.lid.old"}

    with pytest.raises(LidframeError, match="holds a run"):
        evaluate_tables(
            tmp_path, ["en", "fr"], [["u0", -1, -5], ["u1", -5, -1]], make_key("en", "fr"), exp=exp
        )


@pytest.fixture
def run_gaussian(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('[[stage]]\nuse = "gaussian"', "utf-8")
    return lambda exp, seed: lidframe.run(
        recipe, make_vector_corpus("train", seed), make_vector_corpus("test", 9), exp=exp
    )


OUTPUT_NAMES = ["model.lid", "report.html", "results.json", "scores/gaussian/test.tsv"]


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_rerun_backs_up_only_the_edited_output(name, run_gaussian, tmp_path):
    run_gaussian(tmp_path / "original", 0)
    exp = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    (exp / name).write_bytes(content := (exp / name).read_bytes() + b"\n")
    (exp / ".notes.txt.partial").touch()
    with pytest.warns(LidframeWarning, match=f"{name} was not an unmodified output"):
        run_gaussian(exp, 1)
    assert {path: path.read_bytes() for path in exp.rglob("*.old")} == {exp / f"{name}.old": content}
    assert (exp / ".notes.txt.partial").exists()


def test_rerun_without_manifest_backs_up_every_output_once(run_gaussian, tmp_path):
    run_gaussian(exp := tmp_path / "exp", 0)
    (exp / ".lidframe.json").unlink()
    with pytest.warns(LidframeWarning):
        run_gaussian(exp, 1)
    run_gaussian(exp, 2)
    assert sorted(exp.rglob("*.old*")) == [exp / f"{name}.old" for name in OUTPUT_NAMES]


def test_clean_deletes_only_cache_entries(run_gaussian, tmp_path):
    run_gaussian(tmp_path, 0)
    (directory := tmp_path / "cache" / "de").mkdir(exist_ok=True)
    foreign_paths = {directory / name for name in ("call.wav.partial", ".call.partial", "notes.lidcache")}
    for path in [*foreign_paths, directory / ".lidframe-0123456789abcdef.partial"]:
        path.touch()
    assert lidframe.clean(tmp_path)[0] > 1
    assert set((tmp_path / "cache").glob("*/*")) == foreign_paths
