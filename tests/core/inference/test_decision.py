"""Candidate languages, priors and open-set rejection."""

import math

import numpy as np
import pytest
from tones import (
    PITCHES,
    RATE,
    SAMPLED,
    Pitch,
    PitchBackend,
    build_tone_model,
    get_intervals,
    get_languages,
    synthesize_turns,
)

import lidframe
from lidframe import LidframeError


def test_out_of_set_language_is_unknown_unless_a_choice_is_forced():
    german = synthesize_turns(({"de": 0.9, "en": 0.1}, 6))
    result = SAMPLED.identify(german, RATE, languages=["en", "zh"])
    assert (result.language, result.reason, result.shares) == (None, "unknown", {"unknown": 1})
    forced = SAMPLED.identify(german, RATE, languages=["en", "zh"], open_set=0)
    assert (forced.language, forced.probabilities) == ("en", result.probabilities)


def test_uncalibrated_model_rejects_more_as_the_rate_rises():
    clips = [synthesize_turns(({"en": share, "de": 1 - share}, 3)) for share in np.linspace(0, 1, 21)]
    for languages in (["en", "zh"], None):
        counts = [
            sum(
                result.reason == "unknown"
                for result in SAMPLED.identify_many(clips, RATE, languages=languages, open_set=rate)
            )
            for rate in (0, 0.05, 0.7, 1)
        ]
        assert counts == sorted(counts) and counts[0] == 0 < counts[2] < counts[3] == 21


@pytest.mark.parametrize(("exponent", "decay"), [(1, 0), (1.5, 0.28), (3, 1)])
def test_uncalibrated_rejection_threshold_follows_the_fusion_options(exponent, decay):
    model = build_tone_model(
        Pitch(), PitchBackend(), lidframe.Fusion(open_set_exponent=exponent, open_set_decay=decay)
    )
    clip = synthesize_turns(({"en": 0.55, "de": 0.45}, 3))
    critical_rate = model.identify(clip, RATE).probabilities["en"] ** (len(PITCHES) ** decay / exponent)
    reasons = [model.identify(clip, RATE, open_set=critical_rate * factor).reason for factor in (0.99, 1.01)]
    assert reasons == [None, "unknown"]


def test_out_of_set_odds_option_sets_the_rejection_threshold():
    clip = synthesize_turns(({"de": 0.7, "en": 0.3}, 3))
    probabilities = SAMPLED.identify(clip, RATE).probabilities
    critical_odds = probabilities["de"] / (probabilities["en"] + probabilities["zh"]) * math.sqrt(2)
    for factor, expected in ((0.99, None), (1.01, "en")):
        model = build_tone_model(
            Pitch(), PitchBackend(), lidframe.Fusion(out_of_set_odds=critical_odds * factor)
        )
        assert model.identify(clip, RATE, languages=["en", "zh"]).language == expected


def test_flat_scores_are_not_out_of_set():
    flat = synthesize_turns((dict.fromkeys(PITCHES, 0.2) | {"de": 0.25}, 6))
    assert SAMPLED.identify(flat, RATE, languages=["en"]).language == "en"


def test_out_of_set_turn_is_unknown_in_shares_and_timeline():
    recording = synthesize_turns(("en", 30), (None, 1), ("de", 10), (None, 1), ("fr", 10))
    result = SAMPLED.identify(recording, RATE, languages=["en", "zh"], timeline=True)
    assert (result.language, result.shares) == ("en", pytest.approx({"en": 0.6, "unknown": 0.4}))
    assert (get_languages(result.segments), get_intervals(result.segments)) == (
        ["en", None],
        [[0, 30], [31, 52]],
    )
    assert None not in get_languages(SAMPLED.timeline(recording, RATE, languages=["en", "zh"], open_set=0))


def test_languages_match_by_any_of_their_names():
    clip = synthesize_turns(({"en": 0.5, "zh": 0.5}, 3))
    expected = SAMPLED.identify(clip, RATE, languages=["en", "zh"], priors={"zh": 0.8})
    assert expected.probabilities == pytest.approx({"zh": 0.8, "en": 0.2})
    for languages, priors in ((["en-US", "zh-CN"], {"Chinese": 0.8}), ("eng,Chinese", {"zho": 0.8})):
        assert SAMPLED.identify(clip, RATE, languages=languages, priors=priors) == expected
    with pytest.raises(LidframeError, match="name zh twice"):
        SAMPLED.identify(clip, RATE, priors={"zh": 0.2, "Chinese": 0.3})
    with pytest.raises(LidframeError, match="'yue'"):
        SAMPLED.identify(clip, RATE, languages=["en", "yue"])
