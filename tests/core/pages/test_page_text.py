import pytest

from lidframe.pages.text import hide_directories, isolate_rtl


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{0}/call.wav", "…/call.wav"),
        ("{0}/missing/call.wav", "…/missing/call.wav"),
        ("skipped {0}/1.wav and {0}/2.wav: empty", "skipped …/1.wav and …/2.wav: empty"),
        ("sox '{0}/1.sph' -t wav - |", "sox '…/1.sph' -t wav - |"),
        ("model={0}/encoder", "model=…/encoder"),
        ("file://{0}/1.wav", "…/1.wav"),
        (f"{'../' * 30}..{{0}}/1.wav", "…/1.wav"),
        ("/ʃa/ and/or de/1.wav, 1 / 2, https://example.org/usr/1.wav", None),
    ],
)
def test_only_existing_directories_are_hidden(text, expected, tmp_path):
    (directory := tmp_path / "Ana García" / "calls, 2026").mkdir(parents=True)
    assert hide_directories(text.format(directory)) == (expected or text)


def test_each_right_to_left_label_is_isolated_from_its_neighbours():
    assert (
        isolate_rtl("60% עברית, 40% عربي مصري, en") == "60% \u2067עברית\u2069, 40% \u2067عربي مصري\u2069, en"
    )
