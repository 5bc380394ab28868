"""The filter against low-frequency noise."""

import runpy

import numpy as np
import pytest
import soxr
from conftest import CORPUS, ROOT, read_clip
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfiltfilt

from lidframe_plugins import Vad
from lidframe_plugins.frontends.vad.features import BIN_FREQUENCIES, compute_power
from lidframe_plugins.frontends.vad.rumble import apply_power_gains, estimate_power_gains

RATE = 16000
SPEECH = soxr.resample(read_clip("en-000"), 8000, RATE)
degrade_clip = runpy.run_path(str(ROOT / "benchmarks" / "degraded_speech.py"))["degrade_clip"]


def run_both_ways(x, rate=RATE, **options):
    """Return the output samples with the filter and without."""
    return [Vad(sample_rate=rate, suppress_rumble=on, **options).transform_one(x) for on in (True, False)]


def test_clean_speech_is_unchanged():
    for path in sorted(CORPUS.glob("test/*.ogg"))[::3]:
        np.testing.assert_array_equal(*run_both_ways(read_clip(path.stem), 8000), err_msg=path.name)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("condition", ["In a car", "In wind", "In hum"])
def test_speech_dominates_the_output(condition, seed):
    x = degrade_clip(SPEECH, condition, np.random.default_rng(seed))
    samples = Vad(sample_rate=RATE, margin=30).transform_one(x)
    assert np.corrcoef(x, SPEECH)[0, 1] < 0.35
    # The speech's own bass is attenuated with the noise.
    treble = sosfiltfilt(butter(4, 400, "highpass", fs=RATE, output="sos"), SPEECH)
    assert np.corrcoef(samples, treble)[0, 1] > 0.7
    assert samples.std() > 0.5 * Vad(sample_rate=RATE, margin=30).transform_one(SPEECH).std()


def test_hum_that_is_removed_does_not_filter_the_speech():
    hum = 3 * np.sin(2 * np.pi * 100 * np.arange(10 * RATE, dtype=np.float32) / RATE)
    x = np.concatenate([hum, np.zeros(RATE, np.float32), SPEECH])
    assert estimate_power_gains(compute_power(x, RATE)) is not None
    samples, intervals = Vad(sample_rate=RATE).cut_audio(x)
    expected = (
        np.concatenate([x[start:end] for start, end in (intervals * RATE).round().astype(int)]) - x.mean()
    )
    np.testing.assert_allclose(samples, 0.5 * expected / np.abs(expected).max(), atol=1e-4)


@pytest.mark.parametrize("rate", [8000, 11025, 44100])
@pytest.mark.parametrize("frequency", [50, 180, 600, 3950])
def test_filter_scales_a_sine_by_the_root_of_its_gain(frequency, rate):
    x = np.sin(2 * np.pi * frequency * np.arange(rate) / rate).astype(np.float32)
    gains = np.exp(np.minimum(BIN_FREQUENCIES - 400, 0) / 50)
    expected = x * np.exp(min(frequency - 400, 0) / 100)
    inner = slice(rate // 10, -rate // 10)
    np.testing.assert_allclose(apply_power_gains(x, gains, rate)[inner], expected[inner], atol=1e-3)


@given(st.integers(2, 20_000), st.floats(1, 300))
def test_filter_attenuates_a_low_tone_of_any_length(length, frequency):
    x = np.sin(2 * np.pi * frequency * np.arange(length) / RATE).astype(np.float32)
    if (gains := estimate_power_gains(compute_power(x, RATE))) is None:
        assert length < RATE / 4 or frequency > 250
    else:
        assert ((gains > 0) & (gains <= 1)).all()
        filtered = apply_power_gains(x, gains, RATE)
        assert filtered.shape == x.shape and filtered.dtype == np.float32 and np.isfinite(filtered).all()
        assert length < RATE / 4 or filtered.std() < 0.2 * x.std()
