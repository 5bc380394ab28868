"""The audit's page, in the system's Chromium."""

import shutil

import numpy as np
import pytest
from conftest import CORPUS, read_rows
from pages import FITS_VIEWPORT, open_offline_page

import lidframe
from lidframe import Corpus
from lidframe.curation.audit_files import write_audit
from lidframe.curation.findings import Audit, Finding
from lidframe.storage.text import format_rows

ROW_COUNT = 54  # more than one page
TEXTS = ['</script><img src=x onerror=alert(1)> "a"', "=1+1", "two\nlines", "-3"]
#: The suggestion, confidence and problems of some rows, by index.
PROBLEMS = {
    5: (None, 1.0, {"unreadable": "No such file."}),
    4: (None, 1.0, {"no speech": ""}),
    3: ("de", 0.9999, {"wrong label": "", "copy": "the same as u1"}),
    1: ("es", 0.9998, {"wrong label": ""}),
}


@pytest.fixture(scope="module")
def page():
    with open_offline_page() as page:
        yield page


def write_audit_page(directory, embed_audio=False, row_count=ROW_COUNT):
    """The rows are listed in the order 5, 4, 3, 1, 0, 2, 6, 7, ..."""
    (directory / "corpus").mkdir()
    shutil.copy(CORPUS / "test" / "de-000.ogg", directory / "corpus" / "a #1 & 100%.ogg")
    rows = [
        [TEXTS[i % 4], f"u{i}", "a #1 & 100%.ogg", ["es", "de", "עברית"][i % 3], 1, directory / "source.wav"]
        for i in range(row_count)
    ]
    table_path = directory / "corpus" / "data.tsv"
    table_path.write_text(format_rows([["Text", "utt", "path", "lang", "end", "source"], *rows]), "utf-8")
    corpus = Corpus.read(table_path)
    findings = [Finding(corpus[index], *fields) for index, fields in PROBLEMS.items()]
    findings += [Finding(u, u.language, 0.25) for index, u in enumerate(corpus) if index not in PROBLEMS]
    write_audit(directory / "audit.tsv", Audit("data", findings, []), corpus, table_path, embed_audio)
    return directory / "audit.html"


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def save_table(page, directory):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def wait_until_playing(page):
    page.wait_for_function("document.querySelector('[aria-current] audio').played.length")
    assert page.locator(".player-error").count() == 0


def test_keyboard_decisions_survive_a_reload_and_make_a_corrected_table(page, tmp_path):
    page.goto(write_audit_page(tmp_path).as_uri())
    findings = page.locator(".row-findings").all_inner_texts()
    assert ["%" in text for text in findings[:5]] == [False, False, False, True, True]
    assert "99.9%" in findings[3]

    press_keys(page, "Space")  # the first undecided row, since the unreadable one is dropped
    wait_until_playing(page)
    press_keys(page, "d d a r d Enter k d u")
    page.once("dialog", lambda dialog: dialog.accept(" =qaa "))
    page.locator("[aria-current] select").select_option(label="New label…")
    page.reload()
    assert page.inner_text("#summary") == "1 kept, 3 relabelled, 3 dropped"
    page.click("#next")
    press_keys(page, "End ArrowDown ArrowDown ArrowDown d")

    corrected = Corpus.read(path := save_table(page, tmp_path / "downloads"))
    expected = {u.id: u for u in Corpus.read(tmp_path / "corpus" / "data.tsv")}
    assert [u.id for u in corrected] == [id_ for id_ in expected if id_ not in ("u3", "u4", "u5", "u53")]
    assert list(read_rows(path)[0]) == ["Text", "utt", "path", "lang", "end", "source"]
    assert read_rows(path)[1]["Text"] == "'=1+1"
    new_labels = {"u1": "es", "u0": "de", "u6": "=qaa"}
    for u in corrected:
        label = new_labels.get(u.id, expected[u.id].language)
        assert u.cells == expected[u.id].cells | {"path": str(expected[u.id].audio), "lang": label}


def test_filtered_rows_are_decided_together_at_phone_width(page, tmp_path):
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(write_audit_page(tmp_path, row_count=8).as_uri())
    page.get_by_role("link", name="wrong label").click()
    page.click("#accept-all")
    assert page.locator(".row-outcome").all_inner_texts() == [
        f"now \u2068{name}\u2069" for name in ("de (German)", "es (Spanish)")
    ]
    page.click("#undo")
    page.locator("#rows li").last.get_by_role("button", name="Drop").click()
    assert page.locator(".row-outcome").all_inner_texts() == ["", "dropped"]
    page.select_option("#filter", "none")
    page.fill("#search", "TWO")
    assert page.inner_text("#range") == "Rows 1 to 2 of 2"
    assert page.evaluate(FITS_VIEWPORT)


def test_page_that_is_sent_names_no_directory_and_still_plays_and_saves(page, tmp_path):
    (tmp_path / "recipient").mkdir()
    sent_path = write_audit_page(tmp_path, True, 8).copy_into(tmp_path / "recipient")
    assert tmp_path.name not in sent_path.read_text("utf-8")
    page.goto(sent_path.as_uri())
    assert "must go in \u2068corpus" in page.inner_text("#paths-warning")
    press_keys(page, "Space")
    wait_until_playing(page)
    corrected = Corpus.read(save_table(page, tmp_path / "corpus"))
    assert [u.audio.exists() for u in corrected] == [True] * 7


def test_corrected_table_of_vectors_trains_a_model(page, tmp_path):
    truth = np.arange(24) % 2
    vectors = np.random.default_rng(0).normal(size=(24, 2)) + 9 * np.eye(2)[truth]
    labels = np.array(["de", "fr"])[truth]
    np.savez(tmp_path / "x.npz", vectors=vectors, language=["fr", *labels[1:]])
    (recipe := tmp_path / "recipe.toml").write_text('[[stage]]\nuse = "gaussian"', "utf-8")
    lidframe.audit(tmp_path / "x.npz", recipe, output=tmp_path / "audit.tsv")
    page.goto((tmp_path / "audit.html").as_uri())
    press_keys(page, "a")
    path = save_table(page, tmp_path / "downloads")
    assert [u.language for u in Corpus.read(path)] == labels.tolist()
    assert lidframe.run(recipe, path).systems["gaussian"]["held-out"]["error"] == 0
