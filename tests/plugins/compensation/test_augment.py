import numpy as np

from lidframe_plugins import Augment

NOISE = np.random.default_rng(0).standard_normal(32_000)


def test_augment_applies_the_requested_speed_band_and_noise():
    no_effects = {"sample_rate": 16000, "speed": 0, "noise": 0, "reverberation": 0, "telephone": 0}
    x, rng = NOISE[:32000].astype(np.float32), np.random.default_rng(0)
    slow, fast = Augment(**no_effects | {"speed": 0.2}, copies=2).augment(x, rng)
    assert 32000 / 1.2 <= len(fast) < 32000 < len(slow) <= 32000 / 0.8
    power = np.abs(np.fft.rfft(Augment(**no_effects | {"telephone": 1}).augment(x, rng)[0])) ** 2
    assert power[len(power) * 55 // 100 :].sum() < 1e-4 * power.sum()
    noisy = Augment(**no_effects | {"noise": 1}).augment(x, rng)[0]
    explained = np.corrcoef(x, noisy)[0, 1] ** 2
    assert 7.5 < 10 * np.log10(explained / (1 - explained)) < 25.5
