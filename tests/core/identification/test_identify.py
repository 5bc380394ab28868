"""`identify`'s inputs, models, RTTM output and text, and `bundle`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import CORPUS, read_clip
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe import Identification, LidframeError, LidframeWarning, Segment
from lidframe.cli.bundle import bundle
from lidframe.cli.identify import format_text
from lidframe.identification.models import resolve_model
from lidframe.identification.names import assign_unique_names, sanitize_file_name
from lidframe.identification.priors import parse_priors
from lidframe.identification.queries import collect_queries
from lidframe.identification.workload import choose_job_count
from lidframe.runtime.workers import resolve_job_count

ENGLISH = CORPUS / "test" / "en-000.ogg"


def test_rttm_disambiguates_equal_file_names(model, tmp_path):
    for day, language in [("monday", "de"), ("tuesday", "es")]:
        (tmp_path / day).mkdir()
        samples = np.concatenate([read_clip(f"{language}-00{index}") for index in range(3)])
        soundfile.write(tmp_path / day / "call.wav", samples, 8000)
    for _ in range(2):
        lidframe.identify(tmp_path, model, rttm=tmp_path / "days.rttm")
    lines = map(str.split, (tmp_path / "days.rttm").read_text("utf-8").splitlines())
    assert {(fields[1], fields[7]) for fields in lines} == {("monday-call", "de"), ("tuesday-call", "es")}


def test_rttm_survives_a_failed_run_and_is_not_replaced_once_edited(model, tmp_path):
    lidframe.identify(ENGLISH, model, rttm=(rttm_path := tmp_path / "call.rttm"))
    content = rttm_path.read_bytes()
    (result,) = lidframe.identify(tmp_path / "missing.wav", model, rttm=rttm_path)
    assert result.error
    assert rttm_path.read_bytes() == content

    rttm_path.write_bytes(edited := content.replace(b" en ", b" nl "))
    with pytest.raises(LidframeError, match="stays as it is"):
        lidframe.identify(ENGLISH, model, rttm=rttm_path)
    assert rttm_path.read_bytes() == edited


def test_unreadable_directory_gets_an_error_and_an_archive_a_warning(model, tmp_path, monkeypatch):
    shutil.copy(ENGLISH, tmp_path)
    (tmp_path / "clips.zip").write_bytes(bytes(1024))
    (private_directory := tmp_path / "private").mkdir()

    def scan_directory(path, scandir=os.scandir):
        if Path(path) == private_directory:
            raise PermissionError
        return scandir(path)

    with monkeypatch.context() as patch, pytest.warns(LidframeWarning, match=r"clips\.zip"):
        patch.setattr(os, "scandir", scan_directory)
        results = lidframe.identify(tmp_path, model)
    assert [(Path(r.path).name, bool(r.error)) for r in results] == [("en-000.ogg", False), ("private", True)]


def test_model_name_is_a_recipe_unless_a_model_has_that_name(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("quickstart").mkdir()
    pipeline = resolve_model("quickstart", {"gsv.n_components": 3}, [])
    assert pipeline.stages["gsv"].n_components == 3
    shutil.copy(model_path, "quickstart/model.lid")
    assert resolve_model("quickstart", None, []).languages == ["de", "en", "es"]
    with pytest.raises(LidframeError, match=r"can't set gsv\.n_components"):
        resolve_model("quickstart", {"gsv.n_components": 3}, [])


def test_bundle_replaces_only_its_own_output(model_path, tmp_path):
    trained_path, bundle_path = shutil.copy(model_path, tmp_path / "trained.lid"), tmp_path / "bundle.lid"
    for _ in range(2):
        bundle(bundle_path, trained_path)
    for output, model in [(trained_path, None), (trained_path, bundle_path), (bundle_path, None)]:
        content = output.read_bytes()
        with pytest.raises(LidframeError, match=output.name):
            bundle(output, model)
        assert output.read_bytes() == content
    assert lidframe.load(bundle_path).identify(ENGLISH).language == "en"


def test_priors_are_parsed_and_a_repeated_language_is_rejected():
    assert parse_priors(" en = 0.7, fr=.2,") == {"en": 0.7, "fr": 0.2}
    for text in ("en=0.7, en=0.1", "en", "en=0,7", "en=0.1=0.2"):
        with pytest.raises(LidframeError, match="priors"):
            parse_priors(text)


def test_text_has_names_shares_and_tags_and_escapes_control_characters():
    result = Identification(
        "fr",
        {"zh": 0.5, "fr": 0.45},
        shares={"fr": 0.6, "zh": 0.4},
        segments=[Segment(0, 6, "\x1b[31m")],
        track=1,
        track_language="fre",
        path="a\nb.mkv",
    )
    assert format_text(result).splitlines() == [
        "a\\nb.mkv [track 1, tagged fre]\tfr (French) 45.0%\tmixed: 60% fr (French), 40% zh (Chinese)",
        "       0.0      6.0  \\x1b[31m",
    ]


def test_workers_start_only_for_many_files_or_long_ones(model, tmp_path):
    for name in "ab":
        with (tmp_path / f"{name}.ul").open("wb") as file:
            file.truncate(8000 * 3600 * 2)

    def count_jobs(paths):
        return min(choose_job_count(list(collect_queries(paths, False, False)), model.scorer.graph), 2)

    assert count_jobs(CORPUS / "test") == 1
    assert count_jobs(tmp_path) == count_jobs([CORPUS / "test"] * 40) == min(resolve_job_count(None), 2)


@given(st.lists(st.lists(st.text("aA-2/. \n\udce9", max_size=3), min_size=1, max_size=3), max_size=12))
def test_names_are_unique_and_safe(parts):
    names = assign_unique_names(dict(enumerate(parts)), sanitize_file_name).values()
    assert len({name.lower() for name in names}) == len(parts)
    assert all(name.isprintable() and Path(name).name == name and name[0] not in ".-" for name in names)
