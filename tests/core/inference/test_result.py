"""Identification as JSON."""

import json

import numpy as np
from tones import (
    RATE,
    SAMPLED,
    synthesize_turns,
)

import lidframe


def test_result_round_trips_through_json():
    result = SAMPLED.identify(
        synthesize_turns(("en", 6), ("de", 12)), RATE, timeline=True, channel=np.int64(0)
    )
    record = json.loads(json.dumps(result.as_dict(top=1), allow_nan=False))
    assert (record["language"], [*record["probabilities"]], record["shares"]) == ("de", ["de"], result.shares)
    assert [lidframe.Segment(**segment) for segment in record["segments"]] == result.segments


def test_error_record_has_only_the_location_and_the_error():
    result = lidframe.Identification(None, error="empty", path="a.wav", channel=1)
    assert result.as_dict() == {"path": "a.wav", "error": "empty", "channel": 1}
