"""A label noise model: the posterior of each row's true language t, from held-out scores l and the labels y.

    Acoustic likelihood:   L_it = exp(s · l_it)
    Speaker prior:         q_it = (1 - ρ) · (the mean probability of t in the speaker's other rows) + ρ · π_t
    Label likelihood:      (1 - η) · [t = y_i] + η · π_y

The posterior is proportional to their product. π is each label's frequency. The score scale s, the rate ρ of
rows outside their speaker's usual language, and the rate η of random labels are MAP estimates.
"""

import numpy as np

from lidframe.components.fusion import log_softmax

#: The means of unit-variance Gaussian priors on log s, logit ρ and logit η, and their bounds.
_PRIOR_MEANS = np.array([0.0, -2.0, -3.0])
_BOUNDS = [(0, 3), (-5, 5), (-8, 2)]


def estimate_log_posteriors(scores: np.ndarray, labels: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """The result has the shape of `scores`, (rows, languages). `labels` and `speakers` are indices."""
    from scipy.optimize import minimize
    from scipy.sparse import csr_array

    rows, language_count = np.arange(len(labels)), scores.shape[1]
    log_frequencies = log_softmax(np.log(np.bincount(labels, minlength=language_count) + 1.0))
    frequencies = np.exp(log_frequencies)
    speaker_indicator = csr_array((np.ones(len(rows)), (speakers, rows)))
    other_row_counts = (np.bincount(speakers)[speakers, None] - 1).clip(1)

    def compute_log_joint(parameters: np.ndarray) -> np.ndarray:
        scale, (switch_rate, noise_rate) = np.exp(parameters[0]), 1 / (1 + np.exp(-parameters[1:]))
        acoustic_posteriors = np.exp(log_softmax(scale * scores + log_frequencies))
        other_row_sums = ((speaker_indicator @ acoustic_posteriors)[speakers] - acoustic_posteriors).clip(0)
        speaker_priors = (1 - switch_rate) * other_row_sums / other_row_counts + switch_rate * frequencies
        label_likelihoods = np.repeat(noise_rate * frequencies[labels, None], language_count, axis=1)
        label_likelihoods[rows, labels] += 1 - noise_rate
        log_joint: np.ndarray = log_softmax(scale * scores + np.log(speaker_priors))
        return log_joint + np.log(label_likelihoods)

    def compute_loss(parameters: np.ndarray) -> float:
        log_likelihood = np.log(np.exp(compute_log_joint(parameters)).sum(axis=1)).sum()
        return float(((parameters - _PRIOR_MEANS) ** 2).sum() / 2 - log_likelihood)

    optimum = minimize(compute_loss, _PRIOR_MEANS, bounds=_BOUNDS, options={"ftol": 1e-7})
    return log_softmax(compute_log_joint(optimum.x))
