"""report.html and sweep.html, in the system's Chromium."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import CORPUS, read_clip, write_files
from pages import FITS_VIEWPORT, open_offline_page

import lidframe
from lidframe import Corpus, Utterance
from lidframe.evaluation.metrics import Trials
from lidframe.experiment.directory import write_experiment
from lidframe.experiment.results import Results

A4_CONTENT_PIXELS = 703
#: Resolves to the position at which the player starts, and the last one before it stops.
PLAY_SEGMENT = """async (audio) => {
  await audio.play();
  const times = [audio.currentTime];
  while (!audio.paused) {
    times[1] = audio.currentTime;
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  return times;
}"""


@pytest.fixture(scope="module")
def browser_page():
    with open_offline_page() as page:
        yield page


@pytest.fixture
def page(browser_page):
    browser_page.emulate_media(media="screen", color_scheme="light")
    browser_page.set_viewport_size({"width": 1200, "height": 800})
    return browser_page


def write_report(directory, utterances, error_counts, embed_audio=False, **fields):
    """Each system of `error_counts` answers the next language for that many of the first utterances."""
    corpus, systems = Corpus(utterances, "test"), {}
    languages = sorted({*corpus.languages, "en"})
    truth = np.array([languages.index(u.language) for u in corpus])
    for name, error_count in error_counts.items():
        answers = (truth + (np.arange(len(truth)) < error_count)) % len(languages)
        scores = 5 * np.eye(len(languages))[answers]
        systems[name] = {"test": Trials(corpus, languages, scores, np.full(len(truth), 3.0))}
    write_experiment(directory, Results("title", systems, **fields), "evaluate", embed_audio)
    return directory / "report.html"


def make_utterances(labels):
    return [Utterance(f"u{index}", label) for index, label in enumerate(labels)]


def test_segment_plays_the_same_each_time_and_alone(page, tmp_path):
    path = shutil.copy(CORPUS / "test" / "de-000.ogg", tmp_path / "a #1 & 100%.ogg")
    utterances = [Utterance("a", "de", audio=path, start=1, end=1.4), Utterance("b", "de", audio=path)]
    page.goto(write_report(tmp_path / "exp", utterances, {"system": 2}).as_uri())
    segment, whole = page.locator("audio").all()
    whole.scroll_into_view_if_needed()
    page.wait_for_function(
        "audio => audio.readyState == 4", arg=whole.element_handle()
    )  # before any playback
    whole.evaluate("audio => ((audio.loop = true), audio.play())")
    for _ in range(2):
        start, end = segment.evaluate(PLAY_SEGMENT)
        assert 1 <= start < 1.4
        assert end < 1.9  # a busy machine delays the timer
    assert whole.evaluate("audio => audio.paused")
    assert page.locator(".player-error").count() == 0


def test_unplayable_audio_says_how_to_embed_it_and_then_plays(page, tmp_path):
    samples, utterances = read_clip("de-000"), []
    for subtype in ("GSM610", "IMA_ADPCM"):
        soundfile.write(tmp_path / f"{subtype}.wav", samples, 8000, subtype)
        utterances.append(Utterance(subtype, "de", audio=tmp_path / f"{subtype}.wav", start=0.5, end=1.5))
    page.goto(write_report(tmp_path, utterances, {"system": 2}).as_uri())
    page.get_by_text("Worst mistakes").scroll_into_view_if_needed()
    page.locator(".player-error").nth(1).wait_for()
    assert ["--embed-audio" in text for text in page.locator(".player-error").all_inner_texts()] == [True] * 2

    page.goto(write_report(tmp_path, utterances, {"system": 2}, embed_audio=True).as_uri())
    assert not (tmp_path / "report.paths.js").exists()
    data_url = page.locator("audio").last.evaluate("audio => audio.play().then(() => audio.src)")
    embedded, rate = soundfile.read(io.BytesIO(base64.b64decode(data_url.split(",")[1])))
    assert np.corrcoef(embedded[:: rate // 8000], samples[4000:12000])[0, 1] > 0.95


@pytest.mark.parametrize("embed_audio", [False, True])
def test_page_names_no_directory(embed_audio, tmp_path):
    (directory := tmp_path / "private data").mkdir()
    path = shutil.copy(CORPUS / "test" / "de-000.ogg", directory / "call.ogg")
    stage = {"use": "onnx", "input": [], "options": {"model": path, "files": [str(path)]}, "seconds": 1}
    fields = {"caveats": [f"{path} is short."], "stages": {"onnx": stage}}
    utterances = [Utterance(str(path), "de", audio=path)]
    html = write_report(tmp_path / "exp", utterances, {"system": 1}, embed_audio, **fields).read_text("utf-8")
    assert "call.ogg is short" in html
    assert not re.search(f"private|{tmp_path.name}", html)


@pytest.mark.parametrize(("runner_up_errors", "conclusion"), [(3, "may be chance"), (20, "lead is real")])
def test_best_system_is_marked_and_any_can_be_inspected(runner_up_errors, conclusion, page, tmp_path):
    systems = {"first": 30, "middle": 2, "last": runner_up_errors}
    page.goto(write_report(tmp_path, make_utterances(["de", "en"] * 20), systems).as_uri())
    assert re.match(f"middle has the lowest error, 5.0%.*{conclusion}", page.inner_text(".conclusion"))
    assert set(page.locator(":has(> .badge)").locator("bdi").all_inner_texts()) == {"middle"}
    assert page.locator(".wrong:visible").all_inner_texts() == ["1", "1"]
    page.locator("summary").first.press("Enter")
    assert page.locator(".wrong:visible").all_inner_texts() == ["15", "15", "1", "1"]
    assert page.get_by_text("Worst mistakes of first").is_visible()
    assert "Pooled" in page.locator("figcaption", has_text="by seconds of speech").inner_text()


@pytest.mark.parametrize("language_count", [39, 60])
def test_many_languages_fit_on_paper_and_on_a_phone(language_count, page, tmp_path):
    labels = [f"language-{index}" for index in range(language_count - 1)]
    utterances, stages = make_utterances([*labels, "en"] * 12), {"reading": {"seconds": 1}}
    page.goto(write_report(tmp_path, utterances, {"a": 50, "b": 9}, stages=stages).as_uri())
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate(FITS_VIEWPORT)
    matrix = page.locator("[open] .confusion:visible")
    matrix.evaluate("matrix => matrix.scrollTo(1e4, 1e4)")
    box = matrix.bounding_box()
    assert matrix.locator("tbody th").last.bounding_box()["x"] == pytest.approx(box["x"], abs=1)
    assert matrix.locator("thead th").last.bounding_box()["y"] == pytest.approx(box["y"], abs=1)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_CONTENT_PIXELS, "height": 1000})
    assert page.evaluate(FITS_VIEWPORT)
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    visible_count = "cells => cells.filter((cell) => cell.checkVisibility()).length"
    assert page.locator(".correct").evaluate_all(visible_count) == 2 * language_count
    assert page.locator(".bars div").evaluate("bar => getComputedStyle(bar).printColorAdjust") == "exact"


def test_right_to_left_labels_keep_their_order_in_a_dark_theme(page, tmp_path):
    page.emulate_media(color_scheme="dark")
    page.goto(write_report(tmp_path, make_utterances(["en", "עברית"]), {"system": 1}).as_uri())
    answer = page.locator(".text td:nth-child(2)")
    assert answer.locator("bdi").inner_text() == "עברית"
    assert answer.locator("bdi").bounding_box()["x"] < answer.locator("small").bounding_box()["x"]
    colours = page.evaluate(
        "['backgroundColor', 'color'].map((name) => getComputedStyle(document.body)[name])"
    )
    background, text = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in colours)
    assert background < 50 < 200 < text


class Noise(lidframe.Transform):
    """Adds as much noise as the name of the directory of `model` says."""

    model: str = ""

    def transform(self, X):
        return X + int(Path(self.model).parent.name) * np.random.default_rng(0).normal(size=X.shape)


def test_sweep_marks_and_compares_the_varied_values(page, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(120, 2)) + 4 * np.tile(np.eye(2), (60, 1))
    corpus = Corpus.from_lists(vectors, ["de", "fr"] * 60, kind="vectors")
    train, dev, test = (Corpus(corpus.utterances[start : start + 40], f"set{start}") for start in (0, 40, 80))
    (recipe := tmp_path / "recipe.toml").write_text(
        '[[stage]]\nuse = "noise"\n[[stage]]\nuse = "gaussian"', "utf-8"
    )
    write_files(tmp_path, {"99/model": "", "0/model": ""})
    vary = {"noise.model": [str(tmp_path / name / "model") for name in ("99", "0")]}
    lidframe.sweep(recipe, train, test, dev=dev, exp=tmp_path, vary=vary, plugins=[Noise])
    page.goto((tmp_path / "sweep.html").as_uri())
    assert "noise.model = …/0/model" in page.locator(".conclusion").first.inner_text()
    table = page.locator("table").first
    column_index = table.locator(".highlighted").evaluate("cell => cell.cellIndex")
    assert table.locator("th").nth(column_index).inner_text() == "noise.model = …/0/model"
    assert tmp_path.name not in page.content().replace("\\_", "_")
