"""Early exits and screening, on a model of pitches whose shallow output is known to be weaker."""

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tones import PITCHES, RATE, CheapPitch, EnergyVad, PitchBackend, get_languages, synthesize_turns

import lidframe
from lidframe import Fusion, LidframeError, Pipeline, Stage
from lidframe.components.fusion import BackendScores
from lidframe.engine.pooling import pool_scores
from lidframe.inference.early_exit import reweight_scores

#: The output and the duration in seconds of each pass, or of each continuation of one.
passes = []


class TwoDepths(lidframe.Frontend):
    """Both outputs are the fractions of the power at each pitch."""

    gives: ClassVar = "vectors"
    outputs: ClassVar = {"deep": "vectors", "shallow": "vectors"}
    costly: ClassVar = True
    sample_rate: int = RATE

    def transform_named(self, X, names):
        return {name: CheapPitch().transform(X) for name in names}

    def encode_intervals(self, x):
        def transform_intervals(intervals, names):
            passes.extend((name, len(x) / RATE) for name in names)
            return self.transform_named([x[start:stop] for start, stop in intervals], names)

        return transform_intervals


def build_model(**options):
    options = {"weights": [1, 0], "exit_weights": [[0, 0.8]], "exit_log_odds": [4], "doubt": 0} | options
    stages = [
        EnergyVad(),
        ("encoder", TwoDepths()),
        ("deep", PitchBackend()),
        Stage("shallow", PitchBackend(), ("encoder.shallow",)),
        Stage("fusion", Fusion(half_seconds=1e-9, **options), ("deep", "shallow")),
    ]
    return Pipeline(stages, plugins=[EnergyVad, TwoDepths, PitchBackend])


MODEL = build_model()


def identify_turns(*turns, model=MODEL, **options):
    passes.clear()
    return model.identify(synthesize_turns(*turns), RATE, **options)


@given(st.floats(0.55, 1))
def test_clip_stops_early_exactly_when_its_shallow_odds_are_decisive(power):
    result = identify_turns(({"en": power, "de": 1 - power}, 2))
    scores = 10 * np.array([power, 1 - power, 0, 0, 0])
    log_odds = 0.8 * scores[0] - np.logaddexp.reduce(0.8 * scores[1:])
    if abs(log_odds - 4) > 1e-3:
        odds = np.exp(scores * (0.8 if log_odds > 4 else 1))
        assert passes == [("shallow", 2)] + [("deep", 2)] * int(log_odds < 4)
        assert result.probabilities["en"] == pytest.approx(odds[0] / odds.sum(), abs=1e-5)


@pytest.mark.parametrize(
    "options", [{"languages": ["de", "fr"]}, {"min_confidence": 0.9995}, {"priors": {"en": 1e-6}}]
)
def test_request_that_would_change_the_early_answer_gets_the_full_depth(options):
    actual = identify_turns(("en", 2), **options)
    assert passes == [("shallow", 2), ("deep", 2)]
    expected = identify_turns(("en", 2), model=build_model(exit_weights=[], exit_log_odds=[]), **options)
    assert (actual.language, actual.probabilities) == (
        expected.language,
        pytest.approx(expected.probabilities),
    )


def test_short_recording_is_encoded_once_unless_its_intervals_disagree():
    assert identify_turns(("en", 12)).shares == {"en": 1}
    assert passes == [("shallow", 12)]
    assert identify_turns(("en", 7), ("de", 5)).shares == pytest.approx(
        {"en": 7 / 12, "de": 5 / 12}, abs=0.03
    )


def test_recent_language_is_confirmed_at_lower_odds_but_hides_no_change():
    unclear = {"en": 0.7, "de": 0.3}
    identify_turns((unclear, 18), timeline=True)
    assert passes.count(("deep", 3)) == 6
    result = identify_turns(("en", 3), (unclear, 15), ("fr", 9), timeline=True)
    assert get_languages(result.segments) == ["en", "fr"]
    assert passes.count(("deep", 3)) <= 1


def test_weights_follow_the_order_of_the_inputs():
    *stages, _ = MODEL.scorer.graph
    reordered = Stage("fusion", Fusion(weights=[0, 1]), ("shallow", "deep"))
    fusion = Pipeline([*stages, reordered], plugins=[EnergyVad, TwoDepths, PitchBackend]).scorer.fusion
    assert dict(zip(fusion.inputs_, fusion.scales_, strict=True)) == {"shallow": 0, "deep": 1}


def test_results_do_not_depend_on_other_recordings():
    recordings = [synthesize_turns(turn) for turn in (("en", 20), ({"en": 0.7, "de": 0.3}, 20), ("zh", 3))]
    assert list(MODEL.identify_many(recordings, RATE)) == [MODEL.identify(x, RATE) for x in recordings]


def test_workers_share_one_process_on_a_gpu(monkeypatch):
    monkeypatch.setattr(TwoDepths, "uses_gpu", lambda self: True)
    passes.clear()
    results = list(MODEL.identify_many([synthesize_turns(("en", 2))] * 4, RATE, jobs=2))
    assert [result.language for result in results] == ["en"] * 4
    assert passes == [("shallow", 2)] * 4


def test_pooling_rows_of_different_exits_pools_their_fused_scores():
    fusion, rng = MODEL.scorer.fusion, np.random.default_rng(0)
    raw = 6 * rng.normal(size=(2, 40, len(PITCHES)))
    raw[1, :, 0] = np.nan
    halves = (BackendScores(each, np.zeros((2, 20)), np.ones(20)) for each in np.split(raw, 2, axis=1))
    rows = BackendScores.concatenate(
        [*map(reweight_scores, [fusion] * 2, halves, [[1, 0], [0, 0.8]], strict=True)]
    )
    pooled = pool_scores(rows, np.zeros(40, int), np.array([40.0]))
    np.testing.assert_allclose(
        fusion.fuse_scores(pooled)[0], fusion.fuse_scores(rows).mean(axis=0), atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"exit_weights": [[0, 0]]}, "not all 0"), ({"exit_log_odds": []}, "one number for each list")],
)
def test_invalid_exit_is_named(options, message):
    with pytest.raises(LidframeError, match=message):
        identify_turns(("en", 1), model=build_model(**options))
