"""The page, in the system's Chromium."""

from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from pages import FITS_VIEWPORT, launch_browser
from servers import TOKEN, encode_audio, encode_video, load_speech, run_app, run_server
from starlette.applications import Starlette
from starlette.routing import Mount
from tones import EXHAUSTIVE, synthesize_turns

import lidframe

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

#: Keeps every microphone track that the page opens.
RECORD_TRACKS = """
window.tracks = [];
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (constraints) => {
  const media = await open(constraints);
  tracks.push(...media.getTracks());
  return media;
};"""
TRACK_STATES = "tracks.map((track) => track.readyState)"
WAIT_FOR_DURATION = (
    "p => p.duration || new Promise((resolve) => (p.onloadeddata = () => resolve(p.duration)))"
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    (directory / "token").write_text(TOKEN)
    (directory / "microphone.wav").write_bytes(encode_audio(load_speech("de")))
    return directory


@pytest.fixture(scope="module")
def browser(directory):
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with launch_browser(
        *flags, f"--use-file-for-fake-audio-capture={directory / 'microphone.wav'}"
    ) as browser:
        yield browser


@contextmanager
def open_page(browser, server):
    """At a phone's width. It must raise no error, and request nothing outside the service."""
    with browser.new_page(viewport={"width": 320, "height": 640}) as page:
        urls, errors, base_url = [], [], str(server.base_url)
        page.on("request", lambda request: urls.append(request.url))
        page.on("websocket", lambda socket: urls.append(socket.url.replace("ws", "http", 1)))
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(RECORD_TRACKS)
        page.goto(base_url)
        yield page
    assert errors == []
    assert all(url.startswith((base_url, "blob:", "data:")) and "token" not in url for url in urls)


@pytest.fixture(scope="module")
def page(browser, directory):
    """The tone model, mounted under a prefix, and signed in by keyboard."""
    app = Starlette(routes=[Mount("/lid", lidframe.create_app(EXHAUSTIVE, token_file=directory / "token"))])
    with run_app(app, "/lid") as server, open_page(browser, server) as page:
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("#choose")).to_be_focused()
        yield page


def drop_paths(page, *paths):
    """Through the browser's own input, since a script can't make a directory's entry."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})
    session.detach()


def choose_file(page, name, content):
    page.locator("#file").set_input_files({"name": name, "mimeType": "", "buffer": content})
    expect(page.locator("article h2")).to_have_text(name)
    expect(page.locator("#progress")).to_have_text("Answered 1 of 1")


def get_player_state(page):
    return page.locator("audio").evaluate("player => [player.currentTime, player.paused]")


def test_file_plays_from_its_timeline(page):
    name = f"<img src=x onerror=alert(1)>{'long' * 20}.wav"
    choose_file(page, name, encode_audio(synthesize_turns(("en", 14), ("es", 10))))
    expect(page.locator(".segments button")).to_contain_text(["English", "Spanish"])
    assert page.evaluate(FITS_VIEWPORT)

    timeline = page.get_by_role("slider", name="Position in the recording")
    assert page.locator("audio").evaluate(WAIT_FOR_DURATION) == 24
    page.locator("audio").evaluate("player => (player.playbackRate = 0)")
    timeline.click(position={"x": 0.75 * timeline.bounding_box()["width"], "y": 9})
    assert get_player_state(page) == [pytest.approx(18, abs=0.3), False]
    for key in ("Space", "Home", "ArrowRight"):
        page.keyboard.press(key)
    assert get_player_state(page) == [5, True]
    expect(timeline).to_have_attribute("aria-valuetext", "0:05, English")


def test_invalid_file_chosen_by_keyboard_shows_its_cause(page):
    with page.expect_file_chooser() as chooser:
        page.locator("#choose").press("Enter")
    chooser.value.set_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"words\n" * 99})
    expect(page.locator("article .error")).to_contain_text("notes.txt: it")
    expect(page.locator(".answer")).to_have_count(0)


def test_each_dropped_or_chosen_file_gets_an_answer(page, tmp_path):
    languages = {"calls/10.wav": "zh", "calls/2.wav": "de", "calls/old/a.wav": "es", "single.wav": "fr"}
    for name in ("calls/old", "empty"):
        (tmp_path / name).mkdir(parents=True)
    for name, language in languages.items():
        (tmp_path / name).write_bytes(encode_audio(synthesize_turns((language, 1))))
    for name in ("calls/.DS_Store", "calls/notes.txt"):
        (tmp_path / name).write_text("words")

    drop_paths(page, tmp_path / "single.wav", tmp_path / "calls")
    expect(page.locator("#progress")).to_have_text("Answered 4 of 5; 1 failed")
    names = ["calls/2.wav", "calls/10.wav", "calls/notes.txt", "calls/old/a.wav", "single.wav"]
    expect(page.locator("article h2")).to_have_text(names)
    expect(page.locator(".answer h3")).to_have_text(["German", "Chinese", "Spanish", "French"])
    drop_paths(page, tmp_path / "empty")
    expect(page.locator("#error")).to_contain_text("no files")
    page.locator("#directory").set_input_files(tmp_path / "calls")
    expect(page.locator("article h2")).to_have_text(names[:-1])


def test_languages_are_picked_by_name_and_no_bar_contradicts_the_answer(page):
    choose_file(page, "german.wav", encode_audio(synthesize_turns(("de", 3))))
    page.locator("#options summary").click()
    expect(page.locator("#languages label")).to_have_text(
        ["Chinese", "English", "French", "German", "Spanish"]
    )
    search = page.get_by_role("searchbox")
    search.fill("Frnech")
    search.press("Enter")
    expect(page.locator("#no-match")).to_contain_text("no language with that name")
    search.fill("fren")
    search.press("Enter")
    page.get_by_label("English", exact=True).check()
    expect(page.locator(".detail")).to_contain_text("English")
    expect(page.locator(".answer h3")).to_have_text("Another language")
    expect(page.locator(".bars")).to_be_hidden()

    choose_file(page, "mixed.wav", encode_audio(synthesize_turns(("de", 14), ("fr", 10))))
    expect(page.locator(".bars th")).to_have_text(["Another language", "French"])
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".bars th")).to_have_text(["German", "French"])


def test_each_channel_of_a_call_is_shown(page):
    sides = [synthesize_turns(("en", 6), (None, 4)), synthesize_turns((None, 6), ("de", 4))]
    choose_file(page, "call.wav", encode_audio(np.column_stack(sides)))
    expect(page.locator(".answer h4")).to_have_text(
        ["Channel 0: \u2068English\u2069", "Channel 1: \u2068German\u2069"]
    )
    page.get_by_label("every channel").check()
    expect(page.locator(".answer h3")).to_have_text(["English", "German"])
    expect(page.locator(".source")).to_have_text(["Channel 0", "Channel 1"])
    page.get_by_label("every channel").uncheck()


def test_each_track_of_a_video_is_shown_with_a_note_if_it_cannot_be_played(page):
    tracks = {"fre": synthesize_turns(("fr", 2)), "eng": synthesize_turns(("de", 2))}
    choose_file(page, "film.mkv", encode_video(tracks))
    expect(page.locator(".answer h3")).to_have_text(["French", "German"])
    expect(page.locator(".source")).to_contain_text(["Track 0", "Track 1"])
    expect(page.locator(".answer").last.locator(".warning")).to_be_visible()
    expect(page.locator(".answer").first.locator(".warning")).to_be_hidden()
    page.locator("footer").scroll_into_view_if_needed()
    expect(page.get_by_text("can't play this file's audio")).to_be_visible()


def test_microphone_answers_live_and_is_released_however_it_ends(browser, model, directory):
    """One scenario, since the server stops in the course of it."""
    with ExitStack() as pages, ExitStack() as serving:
        server = serving.enter_context(run_server(model, token_file=directory / "token", max_streams=1))
        signed_out, page = (pages.enter_context(open_page(browser, server)) for _ in range(2))
        for text in ("wrong", "κλειδί"):
            signed_out.locator("#token").fill(text)
            with signed_out.expect_response("**/status"):
                signed_out.locator("#token").press("Enter")
            expect(signed_out.locator("#error")).to_contain_text("not the token")
        page.locator("#token").fill(TOKEN)
        page.locator("#token").press("Enter")
        button, error = page.locator("#microphone"), page.locator("#error")

        server.headers["Authorization"] = f"Bearer {TOKEN}"
        with server.open_stream(additional_headers={"Authorization": f"Bearer {TOKEN}"}):
            button.click()
            expect(error).to_contain_text("busy")
        server.wait_for_load(streams=0)
        button.press("Enter")
        expect(page.locator(".detail")).to_contain_text("now: \u2068German")
        expect(page.locator("#languages input").first).to_be_disabled()
        button.dblclick()
        expect(page.locator(".segments")).to_contain_text("German")
        expect(button).to_be_enabled()
        expect(page.locator("#languages input").first).to_be_enabled()
        assert page.evaluate(TRACK_STATES) == ["ended"]
        assert page.locator("audio").evaluate(WAIT_FOR_DURATION) >= 1
        assert page.evaluate(FITS_VIEWPORT)

        button.click()
        expect(button).to_have_text("Stop listening")
        serving.close()
        expect(error).to_contain_text("the server is stopping")
        button.click()
        expect(error).to_have_text("Error: the server can't be reached.")
        assert page.evaluate(TRACK_STATES) == ["ended", "ended"]
        signed_out.locator("#token").fill(TOKEN)
        signed_out.locator("#token").press("Enter")
        expect(signed_out.locator("#error")).to_have_text("Error: the server can't be reached.")
