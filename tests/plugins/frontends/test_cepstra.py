import numpy as np
import pytest
import python_speech_features
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from lidframe_plugins import Cmvn, Mfcc, Rasta, Sdc

NOISE = np.random.default_rng(0).standard_normal(32_000)


@pytest.mark.parametrize(("rate", "n_fft"), [(8000, 256), (16000, 512), (48000, 2048)])
def test_mfcc_equals_python_speech_features(rate, n_fft):
    x = np.random.default_rng(0).standard_normal(7 * rate).astype(np.float32)
    actual = Mfcc(sample_rate=rate, floor=0).transform_one(x)
    expected = python_speech_features.mfcc(
        x,
        rate,
        nfilt=24,
        nfft=n_fft,
        lowfreq=100,
        highfreq=0.475 * rate,
        appendEnergy=False,
        winfunc=np.hamming,
    )
    assert len(expected) - len(actual) in (0, 1)  # python_speech_features pads the last partial frame
    np.testing.assert_allclose(actual, expected[: len(actual)], atol=2e-3)


def test_rasta_equals_reference_values_on_a_ramp():
    filtered = Rasta().transform_one(np.arange(8.0)[:, None])
    np.testing.assert_allclose(filtered[:, 0], [0, 0, 0, 0, 1, 1.94, 2.8236, 3.654184], rtol=1e-6)


@given(st.integers(0, 3000), st.sampled_from([0, 0.5, 0.94, 0.999]))
def test_rasta_equals_the_recursive_filter(length, pole):
    x = NOISE[: 3 * length].reshape(-1, 3)
    slopes = lfilter([0.2, 0.1, 0, -0.1, -0.2], [1, 0], x, axis=0) * (np.arange(length) >= 4)[:, None]
    expected = lfilter([1], [1, -pole], slopes, axis=0)
    np.testing.assert_allclose(Rasta(pole=pole).transform_one(x), expected, atol=1e-5)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 3), st.integers(1, 4), st.integers(0, 7))
def test_sdc_equals_its_definition(length, n, d, p, k):
    c = np.random.default_rng(length).normal(size=(length, 6))

    def get_frame(t):
        return c[min(max(t, 0), length - 1), :n]

    expected = [
        np.concatenate(
            [get_frame(t), *(get_frame(t + i * p + d) - get_frame(t + i * p - d) for i in range(k))]
        )
        for t in range(length)
    ]
    np.testing.assert_array_equal(Sdc(n=n, d=d, p=p, k=k).transform_one(c), expected)


def test_cmvn_standardises_and_maps_a_constant_to_zero():
    x = np.column_stack([NOISE[:500] * 3 + 7, np.full(500, 2.0)])
    y = Cmvn().transform_one(x)
    np.testing.assert_allclose([y.mean(0), y.std(0)], [[0, 0], [1, 0]], atol=1e-6)
