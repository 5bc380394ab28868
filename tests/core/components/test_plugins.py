"""Writing, installing and breaking plugins."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import CORPUS, ROOT, TINY, run_cli

import lidframe
from lidframe import LidframeError
from lidframe.components.registry import Registry
from lidframe.components.scaffold import write_plugin

ENGLISH = CORPUS / "test" / "en-000.ogg"
PLUGIN_TEMPLATE = """
import lidframe
class Mine(lidframe.Transform):
    def fit(self, X, y=None):
        {fit}
        return self
    def transform(self, X):
        return X
@lidframe.hookimpl
def {hook}():
    return {{"{name}": Mine}}
"""


def render_plugin(fit="pass", hook="lidframe_transforms", name="mine"):
    return PLUGIN_TEMPLATE.format(fit=fit, hook=hook, name=name)


def install_package(package, site):
    """Install `package` into the directory `site`, and return an environment that can import it."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, package], check=True)
    return os.environ | {"PYTHONPATH": str(site)}


def test_example_plugin_installs_runs_and_is_required_by_its_model(tmp_path):
    package = shutil.copytree(ROOT / "plugins" / "example", tmp_path / "example")
    process_options = {"env": install_package(package, tmp_path / "site"), "cwd": tmp_path}
    assert (
        "weighted"
        in run_cli("run", package / "recipe.toml", "--exp", "exp", "--jobs", 1, **process_options).stdout
    )
    assert "\ten " in run_cli("identify", "--model", "exp/model.lid", ENGLISH, **process_options).stdout
    with pytest.raises(
        LidframeError, match=r"'fisher-weights' from the plugin lidframe-example\. Install it"
    ):
        lidframe.load(tmp_path / "exp" / "model.lid")


def test_scaffold_installs_is_listed_and_passes_its_test(tmp_path):
    run_cli("new-plugin", "my-filter", cwd=tmp_path)
    environment = install_package(tmp_path / "my-filter", tmp_path / "site")
    assert "lidframe-my-filter" in run_cli("plugins", env=environment).stdout
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "my-filter", env=environment, check=True
    )
    assert "already holds files" in run_cli("new-plugin", "my-filter", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize("kind", ["frontend", "transform", "compensation", "backend"])
def test_each_scaffold_kind_conforms_and_runs_on_workers(kind, tmp_path):
    write_plugin(f"my-{kind}", kind, tmp_path)
    plugins = [tmp_path / f"lidframe_my_{kind}.py"]
    lidframe.testing.check_component(Registry(plugins).find_entry(f"my-{kind}").component_class())
    results = lidframe.run(tmp_path / "recipe.toml", exp=tmp_path / "exp", plugins=plugins, jobs=2)
    assert list(results.systems.values())[-1]["test"]["error"] < 0.3
    model = lidframe.load(tmp_path / "exp" / "model.lid", plugins=plugins)
    assert [answer.language for answer in model.identify_many([ENGLISH] * 2, jobs=2)] == ["en"] * 2


def test_broken_installed_plugin_affects_only_its_users(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n", "utf-8")
    (info / "entry_points.txt").write_text("[lidframe]\nbroken = broken\n", "utf-8")
    (tmp_path / "broken.py").write_text("import absent_library", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    assert Registry().find_entry("svm").plugin == "lidframe"
    with pytest.raises(LidframeError, match=r"broken failed to load.*absent_library.*pip uninstall broken"):
        Registry().find_entry("missing")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 / 0", "mine.py failed to load: ZeroDivisionError"),
        ("", "mine.py.*offers no component"),
        (render_plugin(hook="lidframe_transform"), "mine.py.*Did you mean 'lidframe_transforms'"),
        (
            render_plugin(hook="lidframe_backends"),
            r"not a subclass of lidframe\.Backend.*from lidframe_transforms",
        ),
        (render_plugin(hook="lidframe_frontends"), r"Mine'> as 'mine'.*not a subclass of lidframe\.Frontend"),
        (render_plugin().replace(": Mine}", ": Mine()}"), r"returned Mine\(\).*not a subclass"),
        (render_plugin().replace('{"mine": Mine}', "[Mine]"), "should return a dict"),
        (render_plugin(name="svm"), "'svm' is claimed by the plugins lidframe and mine.py"),
        (render_plugin(fit="self.model_ = object()"), "Mine.model_ holds a object.*get_state"),
        (render_plugin(fit="self.mean = X.mean()"), "Mine.fit sets mean.*underscore"),
    ],
    ids=[
        "import",
        "no hook",
        "misspelt hook",
        "backend hook",
        "frontend hook",
        "instance",
        "list",
        "name conflict",
        "unsavable",
        "unsaved",
    ],
)
def test_invalid_plugin_is_reported_before_extraction(text, message, tmp_path):
    (tmp_path / "mine.py").write_text(text, "utf-8")
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'extends = "quickstart"\nuntil = "gsv"\nstage = [{use = "svm"}, {use = "mine", input = "gsv"}]',
        "utf-8",
    )
    with pytest.raises(LidframeError, match=message):
        lidframe.run(recipe, exp=tmp_path, options=TINY, plugins=[tmp_path / "mine.py"])
    assert not list(tmp_path.rglob("*.lidcache"))
