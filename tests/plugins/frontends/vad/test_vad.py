import runpy

import numpy as np
import pytest
import soxr
from conftest import CORPUS, ROOT, read_clip
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy.signal import lfilter, sawtooth

import lidframe
from lidframe.testing import synthesize_speech
from lidframe_plugins import Vad
from lidframe_plugins.frontends.vad import frontend as vad

RATE = 8000
DEGRADED_SPEECH = runpy.run_path(str(ROOT / "benchmarks" / "degraded_speech.py"))
TIME = np.arange(20 * RATE) / RATE
NOISE = np.random.default_rng(0).standard_normal(len(TIME))
SPEECH = read_clip("en-000")


def generate_tones(*frequencies):
    return sum(np.sin(2 * np.pi * frequency * TIME) for frequency in frequencies)


def generate_steps(choices, seconds):
    """Return one of `choices` per sample, drawn again every `seconds`."""
    return np.random.default_rng(1).choice(choices, 1000)[(TIME / seconds).astype(int)]


def generate_music():
    """Return a plucked melody over chords, with a drum."""
    melody = sawtooth(2 * np.pi * generate_steps([262, 294, 330, 392, 440], 0.25) * TIME) * np.exp(
        -8 * (TIME % 0.25)
    )
    roots = generate_steps([131, 175, 196], 2)
    return 0.1 * (
        melody + 0.3 * generate_tones(roots, 1.26 * roots, 1.5 * roots) + NOISE * np.exp(-40 * (TIME % 0.5))
    )


def run_vad(x, rate=RATE, **options):
    return Vad(sample_rate=rate, **options).cut_audio(np.asarray(x, np.float32))


def find_speech_bounds(speech):
    """Return the start and end of the speech in a clean clip, in seconds."""
    return np.flatnonzero(np.abs(speech) > 0.05 * np.abs(speech).max())[[0, -1]] / RATE


NO_SPEECH = {
    "zeros": 0 * TIME,
    "offset": 0 * TIME + 0.3,
    "click": TIME == 1,
    "white": NOISE,
    "brown": lfilter([1], [1, -0.99], NOISE),
    "burst": NOISE * (TIME > 10),
    "tone": generate_tones(1000),
    "hum": generate_tones(50, 100, 150, 250) + 0.01 * NOISE,
    "ringing": generate_tones(440, 480) * (TIME % 6 < 2) + 0.02 * NOISE,
    "busy": generate_tones(480, 620) * (TIME % 0.5 < 0.25),
    "dtmf": generate_tones(
        generate_steps([697, 770, 852], 0.2), generate_steps([1209, 1336, 1477, 1633], 0.2)
    )
    * (TIME % 0.2 < 0.1),
    "fax": generate_tones(1100) * (TIME % 3.5 < 0.5),
    "special information": generate_tones(np.array([950, 1400, 1800, 0, 0, 0])[(3 * TIME).astype(int) % 6]),
    "music": generate_music(),
    "ten samples": NOISE[:10],
    "empty": NOISE[:0],
}


@pytest.mark.parametrize("name", NO_SPEECH)
def test_non_speech_is_rejected(name):
    samples, intervals = run_vad(NO_SPEECH[name])
    assert samples.shape == (0,) and intervals.shape == (0, 2)


def test_nearly_all_of_every_synthetic_voice_is_kept():
    for path in sorted(CORPUS.glob("test/*.ogg")):
        speech = read_clip(path.stem)
        assert len(run_vad(speech)[0]) / RATE > 0.95 * np.ptp(find_speech_bounds(speech)), path.name
    for seed in range(10):
        assert len(run_vad(synthesize_speech(1, RATE, seed))[0]) > 0.9 * RATE


@pytest.mark.parametrize("gain", [1e-20, 1e-6, 1, 3e4])
def test_output_is_invariant_to_gain(gain):
    x = np.append(np.zeros(RATE), SPEECH)
    for actual, expected in zip(run_vad(gain * x), run_vad(x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100])
@pytest.mark.parametrize("name", ["zeros", "music", "ringing"])
def test_boundaries_follow_the_speech(name, rate):
    non_speech = NO_SPEECH[name] * 0.3
    x = soxr.resample(np.concatenate([non_speech, SPEECH, non_speech[: 3 * RATE]]), RATE, rate)
    np.testing.assert_allclose(run_vad(x, rate, margin=0)[1], [20 + find_speech_bounds(SPEECH)], atol=0.2)


@pytest.mark.parametrize("name", ["white", "brown", "music"])
def test_speech_is_detected_at_0_db_snr(name):
    x = NO_SPEECH[name] * SPEECH.std() / NO_SPEECH[name].std()
    x[5 * RATE : 5 * RATE + len(SPEECH)] += SPEECH
    intervals = run_vad(x)[1]
    np.testing.assert_allclose([intervals[0, 0], intervals[-1, 1]], 5 + find_speech_bounds(SPEECH), atol=0.5)


@pytest.mark.parametrize("condition", DEGRADED_SPEECH["CONDITIONS"])
def test_degraded_speech_is_detected(condition):
    rng, kept_seconds, speech_seconds = np.random.default_rng(0), 0, 0
    for path in sorted(CORPUS.glob("test/*.ogg"))[::8]:
        speech = np.pad(read_clip(path.stem), RATE)
        x = DEGRADED_SPEECH["degrade_clip"](soxr.resample(speech, RATE, 16000), condition, rng)
        intervals, bounds = run_vad(x, 16000)[1], find_speech_bounds(speech)
        np.testing.assert_allclose([intervals[0, 0], intervals[-1, 1]], bounds, atol=0.7, err_msg=path.name)
        kept_seconds += np.diff(intervals.clip(*bounds)).sum()
        speech_seconds += np.ptp(bounds)
    assert kept_seconds > 0.95 * speech_seconds


@pytest.mark.parametrize("condition", DEGRADED_SPEECH["CONDITIONS"])
@pytest.mark.parametrize("name", ["music", "brown", "dtmf"])
def test_degraded_non_speech_is_rejected(name, condition):
    x = soxr.resample(0.1 * NO_SPEECH[name][: 5 * RATE], RATE, 16000)
    assert not len(run_vad(DEGRADED_SPEECH["degrade_clip"](x, condition, np.random.default_rng(0)), 16000)[0])


def test_loud_beep_neither_masks_quiet_speech_nor_sets_its_gain():
    speech = SPEECH[round(find_speech_bounds(SPEECH)[0] * RATE) :]
    samples, intervals = run_vad(np.append(generate_tones(1000)[: RATE // 2], speech / 300))
    assert intervals[0, 0] > 0.25
    assert samples[RATE // 2 :].std() == pytest.approx(run_vad(speech)[0][RATE // 2 :].std(), rel=0.2)


@given(
    st.lists(st.floats(0, 3), min_size=2, max_size=4), st.floats(0, 1), st.floats(0, 1), st.integers(0, 400)
)
def test_output_is_the_speech_intervals_peak_normalised(pauses, margin, longest_pause, shortened):
    parts = [
        part for pause in pauses for part in (np.zeros(round(pause * RATE)), SPEECH[: 2 * RATE - shortened])
    ]
    x = np.concatenate(parts)
    samples, intervals = run_vad(x, margin=margin, longest_pause=longest_pause)
    assert intervals.min() >= 0 and intervals.max() <= len(x) / RATE
    assert (intervals[1:, 0] - intervals[:-1, 1] > longest_pause - 1e-9).all()
    expected = (
        np.concatenate([x[start:end] for start, end in (intervals * RATE).round().astype(int)]) - x.mean()
    )
    np.testing.assert_allclose(samples, 0.5 * expected / np.abs(expected).max(), atol=1e-5)


def test_lower_threshold_keeps_more():
    x = np.resize(SPEECH, len(TIME)) * TIME / 20 + SPEECH.std() * NOISE
    strict, default, lenient = (len(run_vad(x, threshold=threshold)[0]) for threshold in (0.99, 0.5, 0.01))
    assert strict < default < lenient


@pytest.mark.parametrize(("hysteresis", "expected"), [(0, [[10, 20], [25, 35]]), (1.5, [[5, 35]])])
def test_hysteresis_extends_speech_and_never_starts_it(hysteresis, expected):
    logits = np.repeat([-5, -1, 5, -1, 5, -5, -1, 0.1, -1], [5, 5, 10, 5, 10, 40, 20, 1, 20])
    np.testing.assert_array_equal(Vad(hysteresis=hysteresis)._find_speech_runs(logits), expected)


def test_retired_options_raise_with_the_remedy():
    with pytest.raises(lidframe.LidframeError, match=r"min_snr is gone.*threshold"):
        Vad(min_snr=3)


def test_saved_model_keeps_its_own_detector(model_path, model, monkeypatch, tmp_path):
    assert vad._WEIGHTS_PATH.stat().st_size < 1e6
    monkeypatch.setattr(vad, "_WEIGHTS_PATH", tmp_path / "replaced by a later release")
    assert lidframe.load(model_path).identify(SPEECH, RATE) == model.identify(SPEECH, RATE)


def test_released_models_keep_their_weights_and_get_no_filter():
    rule_based, trained = (
        lidframe.load(ROOT / "tests" / "models" / f"format-{number}.lid").stages["vad"] for number in (1, 2)
    )
    assert all(stage.hysteresis == 0 and not stage.suppress_rumble for stage in (rule_based, trained))
    np.testing.assert_equal(rule_based.weights_, load_file(vad._BASE_WEIGHTS_PATH))
    assert trained.weights_["input"].shape[1] == 80  # the shipped networks have 64 channels
