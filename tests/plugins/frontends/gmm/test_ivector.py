import numpy as np

from lidframe_plugins import Ivector


def test_ivectors_equal_the_formula_and_recover_the_hidden_factors():
    rng = np.random.default_rng(0)
    centres, loadings, factors = 8 * np.eye(4), rng.normal(size=(4, 4, 2)) * 0.4, rng.normal(size=(80, 2))
    frames = [
        (centres + loadings @ w)[rng.integers(4, size=300)] + rng.normal(size=(300, 4)) for w in factors
    ]
    model = Ivector(n_components=4, rank=2, n_rank_iterations=10, posterior_scale=1).fit(frames)
    ivectors = np.array(model.transform(frames))
    counts, offsets, _ = model.compute_whitened_statistics(frames[0])
    precision = np.eye(2) + np.einsum("c,cdr,cds->rs", counts, model.loadings_, model.loadings_)
    np.testing.assert_allclose(
        ivectors[0], np.linalg.solve(precision, np.einsum("cdr,cd->r", model.loadings_, offsets)), atol=1e-3
    )
    centred = factors - factors.mean(0)
    assert np.linalg.lstsq(ivectors, centred)[1].sum() < 0.05 * np.square(centred).sum()
    np.testing.assert_allclose(np.cov(ivectors.T), np.eye(2), atol=0.15)
