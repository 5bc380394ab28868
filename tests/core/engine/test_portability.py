"""A saved model holds no local path, embeds its option files, and detects changes to its plugins."""

import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

import lidframe
from lidframe import LidframeError, LidframeWarning, Pipeline
from lidframe.engine import option_files
from lidframe.storage.archive import read_archive, read_header, write_archive
from lidframe_plugins import Gaussian

X, LABELS = np.random.default_rng(0).normal(size=(30, 3)), ["a", "b"] * 15
PLUGIN_SOURCE = """
import lidframe
from gain_constants import GAIN

class Scale(lidframe.Transform):
    def transform(self, X):
        return X * GAIN

@lidframe.hookimpl
def lidframe_transforms():
    return {"scale": Scale}
"""


class FileGain(lidframe.Transform):
    """Multiply by the numbers in `files`, and in the files under `directory`."""

    files: Sequence[Path] = ()
    directory: Path | None = None

    def transform(self, X):
        paths = [*self.files, *self.directory.rglob("*.txt")]
        return X * np.prod([float(path.read_text("utf-8")) for path in paths])


@pytest.fixture
def file_model(tmp_path):
    root = tmp_path / "secret client"
    for name, gain in {"a/gain.txt": 2, "b/gain.txt": 3, "gains/nested/gain.txt": 5}.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(str(gain), "utf-8")
    stage = FileGain(files=[root / "a/gain.txt", root / "b/gain.txt"], directory=root / "gains")
    return Pipeline([stage, Gaussian()]).fit(X, LABELS)


def compute_gain(model_path):
    model = lidframe.load(model_path, plugins=[FileGain])
    return model.embed(np.ones(3), stage="file-gain")[0, 0]


def test_model_embeds_option_files_and_omits_their_paths(file_model, tmp_path):
    file_model.caveats.append(f"{tmp_path / 'secret client' / 'x.tsv'} lacks /a/; see https://a.org/b/c.")
    file_model.caveats.append(r"can't read 'C:\Users\secret\y.tsv'")
    file_model.save(tmp_path / "first.lid")
    shutil.rmtree(tmp_path / "secret client")
    model = lidframe.load(tmp_path / "first.lid", plugins=[FileGain])
    model.save(tmp_path / "second.lid")
    assert model.caveats[-1] == "can't read 'y.tsv'"
    assert model.caveats[-2] == "x.tsv lacks /a/; see https://a.org/b/c."
    for path in tmp_path.glob("*.lid"):
        assert b"secret" not in path.read_bytes() and tmp_path.name.encode() not in path.read_bytes()
        assert compute_gain(path) == 30


def test_large_option_file_is_embedded_only_in_bundle(file_model, tmp_path, monkeypatch):
    monkeypatch.setattr(option_files, "MAX_EMBEDDED_BYTES", 1)
    (tmp_path / "secret client" / "gains" / "large.txt").write_text("10", "utf-8")
    with pytest.warns(LidframeWarning, match="beside the model file as gains"):
        file_model.save(tmp_path / "model.lid")
    (tmp_path / "secret client" / "gains").rename(tmp_path / "gains")
    assert compute_gain(tmp_path / "model.lid") == 300
    lidframe.load(tmp_path / "model.lid", plugins=[FileGain]).save(tmp_path / "bundle.lid", bundle=True)
    shutil.rmtree(tmp_path / "gains")
    assert compute_gain(tmp_path / "bundle.lid") == 300


def test_embedded_file_with_absolute_name_is_rejected(file_model, tmp_path):
    file_model.save(path := tmp_path / "model.lid")
    content = read_archive(path)
    for files in content["stages"][0]["files"].values():
        files[str(tmp_path / "outside")] = np.zeros(1, np.uint8)
    write_archive(path, content, read_header(path))
    with pytest.raises(LidframeError, match="invalid name"):
        compute_gain(path)
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "is_changed"),
    [
        ("plugin.py", "X * GAIN", "X*GAIN  # reformatted", False),
        ("plugin.py", "X * GAIN", "X / GAIN", True),
        ("gain_constants.py", "2", "-2", True),
    ],
)
def test_load_warns_only_if_plugin_code_changed(name, old, new, is_changed, tmp_path):
    original, moved = tmp_path / "original", tmp_path / "moved"
    original.mkdir()
    (original / "plugin.py").write_text(PLUGIN_SOURCE, "utf-8")
    (original / "gain_constants.py").write_text("GAIN = 2", "utf-8")
    (tmp_path / "recipe.toml").write_text('stage = [{use = "scale"}, {use = "gaussian"}]', "utf-8")
    pipeline = Pipeline.from_recipe(tmp_path / "recipe.toml", plugins=[original / "plugin.py"])
    pipeline.fit(X, LABELS).save(tmp_path / "model.lid")
    original.rename(moved)
    (moved / name).write_text((moved / name).read_text("utf-8").replace(old, new), "utf-8")
    with warnings.catch_warnings(record=True, action="always") as raised:
        model = lidframe.load(tmp_path / "model.lid", plugins=[moved / "plugin.py"])
    for messages in ([str(warning.message) for warning in raised], model.caveats):
        assert any("plugin plugin.py has changed" in message for message in messages) == is_changed
