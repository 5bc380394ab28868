"""The manual's samples run, its links resolve, and its generated page is current."""

import re
import shlex
import shutil

import numpy as np
import pytest
import soundfile
from conftest import CORPUS, ROOT, read_clip, run_cli

import lidframe
from lidframe.components.reference import format_markdown
from lidframe.components.registry import Registry

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("recipes/**/README.md")),
]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def extract_samples(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def extract_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(extract_samples, PAGES)), ids=get_page_id)
def test_samples_run(page, experiment_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CORPUS, tmp_path / "work"))
    shutil.copytree(experiment_directory, "exp/quickstart")
    shutil.copytree("test", "archive")
    soundfile.write("call.wav", np.column_stack([read_clip("en-000")] * 2), 8000)
    namespace = {"__name__": "__main__"}
    for language, text in extract_samples(page):
        if language == "python":
            exec(text, namespace)
        elif language == "toml":
            (tmp_path / "sample.toml").write_text(text, "utf-8")
            assert (
                list(lidframe.Pipeline.from_recipe(tmp_path / "sample.toml").stages.values())[-1].gives
                == "scores"
            )
        else:
            for line in text.splitlines():
                run_cli(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), f"{path}#{anchor}"


def test_component_reference_is_current():
    registry = Registry()
    registry.entries = [entry for entry in registry.entries if entry.plugin == "lidframe"]
    expected = format_markdown(registry, lidframe.DiarizationConfig)
    assert (ROOT / "docs" / "components.md").read_text("utf-8") == expected


def test_tutorial_shows_the_example_plugin():
    source = (ROOT / "plugins" / "example" / "lidframe_example.py").read_text("utf-8")
    assert source in (ROOT / "docs" / "plugins.md").read_text("utf-8")
