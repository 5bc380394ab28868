"""Messages for misspelt names and for options of the wrong type."""

import re
from collections.abc import Mapping, Sequence

import pytest
from typer.testing import CliRunner

import lidframe
from lidframe.cli import app
from lidframe.components.options import validate_options
from lidframe.engine.recipe import parse_value
from lidframe.errors import find_intended_name

NAMES = [
    "svm",
    "lda",
    "pca",
    "mfcc",
    "nap",
    "gsv-svm",
    "normalize",
    "n_components",
    "ivector",
    "whisper",
    "C",
]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *{"smv": "svm", "mfc": "mfcc", "c": "C", "whipser": "whisper", "normalise": "normalize"}.items(),
        *{"gsv": "gsv-svm", "norm": "normalize", "components": "n_components", "i-vector": "ivector"}.items(),
        *(
            (name, None)
            for name in ("knn", "cnn", "ica", "map", "n_iterations", "detector", "", "-", "x" * 999)
        ),
    ],
)
def test_only_typos_and_abbreviations_get_a_suggestion(name, expected):
    assert find_intended_name(name, NAMES) == expected


@pytest.mark.parametrize(
    ("arguments", "suggestions"),
    [
        (["identfy"], ["identify"]),
        (["score"], []),
        (["run", "x", "--trian"], ["--train"]),
        (["run", "x", "--step"], []),
    ],
)
def test_command_line_suggests_only_for_typos(arguments, suggestions):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2
    assert re.findall(r"(?:Did you mean '|Possible options: )([^')]+)", result.output) == suggestions


class Listing(lidframe.Transform):
    degrees: Sequence[float] = (1.5, 2)
    codes: Sequence[str] | None = None
    sizes: list[int] | int = 1
    pair: tuple[int, int] = (1, 2)
    offsets: Mapping[str, float] | None = None


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("degrees", "2", "is 2; it should be a list in square brackets, such as [2]."),
        ("degrees", "1,2.5", "is '1,2.5'; it should be a list in square brackets, such as [1, 2.5]."),
        ("degrees", "many", "is 'many'; it should be a list in square brackets, such as [1.5, 2]."),
        ("degrees", '[1, "x", "y"]', "is [1, 'x', 'y']; its item 'x' should be a number."),
        (
            "codes",
            "[en,fr]",
            """is '[en,fr]'; it should be a list in square brackets, such as ["en", "fr"].""",
        ),
        ("sizes", "1.5", "is 1.5; it should be a list in square brackets or an integer."),
        ("sizes", "[1.5]", "is [1.5]; its item 1.5 should be an integer."),
        ("pair", "[1, 2, 3]", "is [1, 2, 3]; tuple should have at most 2 items after validation, not 3."),
        ("offsets", "en=1", "is 'en=1'; it should be a table in braces, as in {NAME = VALUE}."),
        ("offsets", '{en = "x"}', "is {'en': 'x'}; its item 'x' should be a number."),
    ],
)
def test_invalid_list_option_gets_the_expected_form(name, text, expected):
    with pytest.raises(lidframe.LidframeError) as error:
        validate_options(Listing, {name: parse_value(text)})
    assert str(error.value) == f"option {name} {expected}"


@pytest.mark.parametrize(
    ("name", "expected"), [("Frnch", ["fr"]), ("enn", ["en"]), ("Malay", []), ("swe", []), ("spn", [])]
)
def test_language_is_suggested_by_its_name_and_never_for_another_language(name, expected):
    with pytest.raises(lidframe.LidframeError) as error:
        lidframe.match_language(name, ["en", "fr", "ml", "sn", "sw"])
    assert re.findall(r"Did you mean '(\w+)'", str(error.value)) == expected
