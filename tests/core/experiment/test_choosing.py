"""A sweep's comparisons and choice of setting, and the record of what made an experiment."""

import json
import shlex
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from conftest import read_rows
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import lidframe
from lidframe import Corpus, Utterance
from lidframe.cli import app
from lidframe.components.registry import Registry
from lidframe.engine.recipe import Recipe, find_named_recipes, format_recipe, format_value, parse_value
from lidframe.experiment.sweep_tables import describe_choice

PLUGIN = """
import lidframe

class Column(lidframe.Transform):
    index: int = 0

    def transform(self, X):
        return X[:, [self.index]]

@lidframe.hookimpl
def lidframe_transforms():
    return {"column": Column}
"""
VARY = {"column.index": [2, 1, 0]}


def draw_vectors(name, informative_columns):
    """Two languages, which differ only in `informative_columns`."""
    rng, labels = np.random.default_rng(list(name.encode())), np.arange(40) % 2
    vectors = rng.normal(size=(40, 3)) + 6 * np.outer(labels, np.isin(range(3), informative_columns))
    return vectors, np.array(["en", "fr"])[labels]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Column 0 is the best on the development data, and column 1 on the test data."""
    directory = tmp_path_factory.mktemp("choosing")
    for name, columns in {"train": [0, 1], "dev": [0], "test": [1]}.items():
        vectors, languages = draw_vectors(name, columns)
        np.savez(directory / f"{name}.npz", vectors=vectors, language=languages)
    (directory / "plugin.py").write_text(PLUGIN, "utf-8")
    (directory / "my recipe.toml").write_text('stage = [{use = "column"}, {use = "gaussian"}]', "utf-8")
    return directory


def run_sweep(directory, exp, dev, **settings):
    data = directory / "train.npz", directory / "test.npz"
    settings |= {"dev": dev and directory / f"{dev}.npz", "plugins": [directory / "plugin.py"], "vary": VARY}
    return lidframe.sweep(directory / "my recipe.toml", *data, exp=exp, **settings)


def invoke_command(command):
    return CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False).stdout


def test_sweep_chooses_on_development_data_and_its_command_trains_the_choice(directory, tmp_path):
    results = run_sweep(directory, tmp_path, "dev")
    assert results.choice.options == {"column.index": 0}
    assert results.choice.ranking[0]["error"] == 0 and results.choice.ranking[1]["p"] < 0.01
    invoke_command(results.choice.command)
    assert (
        lidframe.load(tmp_path / "best" / "model.lid", plugins=[directory / "plugin.py"])
        .stages["column"]
        .index
        == 0
    )
    record = json.loads((tmp_path / "best" / "results.json").read_bytes())
    assert record["systems"]["gaussian"]["test"]["error"] == results[2]["error"]

    output = invoke_command(results.provenance["command"])
    assert "column.index = 0 is the best setting" in output and "--set column.index=0" in output
    assert json.loads((tmp_path / "sweep.json").read_bytes())["choice"]["options"] == {"column.index": 0}


@pytest.mark.parametrize("dev", [None, "test"])
def test_sweep_never_chooses_on_test_data(dev, directory, tmp_path):
    results = run_sweep(directory, tmp_path, dev)
    assert results.choice is None and describe_choice(results)[0].startswith("No setting is chosen")


def test_settings_are_compared_as_evaluate_compares_their_runs(directory, tmp_path):
    results = run_sweep(directory, tmp_path, None)
    data = directory / "my recipe.toml", directory / "train.npz", directory / "test.npz"
    for index in (1, 0):
        lidframe.run(
            *data,
            exp=tmp_path / str(index),
            options={"column.index": index},
            plugins=[directory / "plugin.py"],
        )
    paired = lidframe.evaluate_scores([tmp_path / "1", tmp_path / "0"], data[2]).systems["0"]["test"]
    expected, actual = paired["differences"]["error"], results.comparisons[-1]
    assert (actual["setting"], actual["reference"]) == ("column.index = 0", "column.index = 1")
    assert [actual[name] for name in ("change", "change_low", "change_high", "p")] == pytest.approx(
        [expected["change"], *expected["interval"], expected["p"]]
    )
    assert len(read_rows(tmp_path / "comparisons.tsv")) == 3
    assert (tmp_path / "sweep.tex").read_text("utf-8").splitlines()[4].split(" & ")[2].endswith(r"\dag{}")


def test_choice_uses_the_last_system_that_the_settings_change(directory, tmp_path):
    stages = '[{use = "column"}, {use = "gaussian"}, {use = "logistic", input = "source"}]'
    (recipe := tmp_path / "recipe.toml").write_text(f"stage = {stages}", "utf-8")
    settings = {"dev": directory / "dev.npz", "plugins": [directory / "plugin.py"], "vary": VARY}
    choice = lidframe.sweep(recipe, directory / "train.npz", exp=tmp_path, **settings).choice
    assert (choice.options, choice.ranking[0]["system"]) == ({"column.index": 0}, "gaussian")


def test_recorded_command_and_recipe_remake_the_experiment(directory, tmp_path):
    data = directory / "train.npz", directory / "test.npz"
    settings = {"plugins": [directory / "plugin.py"], "seed": 3}
    options = {"column.index": 1, "gaussian.use": "svm", "gaussian.kernel": "rbf"}
    results = lidframe.run(directory / "my recipe.toml", *data, exp=tmp_path, options=options, **settings)
    record = json.loads((tmp_path / "results.json").read_bytes())["provenance"]
    assert (record["seed"], record["versions"]["numpy"]) == (3, np.__version__)
    assert (
        record["plugins"]["column"]["source_hash"]
        and record["plugins"]["svm"]["version"] == lidframe.__version__
    )
    assert lidframe.run(tmp_path / "resolved-recipe.toml", *data, **settings).systems == results.systems

    (tmp_path / "results.json").unlink()
    invoke_command(record["command"])
    assert json.loads((tmp_path / "results.json").read_bytes())["systems"] == results.systems


def test_data_fingerprint_depends_on_content_and_labels_but_not_on_names(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('stage = [{use = "gaussian"}]', "utf-8")
    first, *others = (
        Utterance(str(n), str(y), vector=x)
        for n, (x, y) in enumerate(zip(*draw_vectors("a", [0]), strict=True))
    )

    def get_fingerprint(**changes):
        train = Corpus([replace(first, **changes), *others])
        return lidframe.run(recipe, train, Corpus(others, "test")).provenance["data"][0]["fingerprint"]

    assert get_fingerprint(id="renamed") == (original := get_fingerprint())
    assert original not in (get_fingerprint(language="fr"), get_fingerprint(vector=first.vector + 1))


@pytest.mark.parametrize("name", find_named_recipes())
def test_resolved_recipe_builds_the_same_stages(name, tmp_path):
    registry = Registry()
    original = Recipe.read(name).build(registry)
    (path := tmp_path / "resolved.toml").write_text(text := format_recipe(original, registry), "utf-8")
    resolved = Recipe.read(path).build(registry)
    assert "extends" not in tomllib.loads(text) and resolved.diarization == original.diarization
    for actual, expected in zip(resolved, original, strict=True):
        assert (actual.name, type(actual.component), actual.inputs) == (
            expected.name,
            type(expected.component),
            expected.inputs,
        )
        assert json.dumps(actual.component.get_params(), default=str) == json.dumps(
            expected.component.get_params(), default=str
        )


@given(
    st.recursive(
        st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a "\\\n\x7fé😀.'),
        lambda values: (
            st.lists(values, max_size=3) | st.dictionaries(st.text('a "\\\n\x7fé😀.'), values, max_size=3)
        ),
        max_leaves=5,
    )
)
def test_formatted_value_is_parsed_back(value):
    assert parse_value(format_value(value)) == value
