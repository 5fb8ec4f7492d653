"""The rank-score scan."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dqr import QuantileRegression as Plain
from tests.reference.make_quantreg import RANK_PATH, TAUS, matrices


@pytest.mark.parametrize("name", ["households", "spending"])
def test_it_matches_quantreg(name):
    X, y = matrices(name)
    found = Plain(TAUS).fit(X[:, :-2], y).rank_test(X[:, :-2], y, X[:, -2:])
    expected = np.reshape(json.loads(RANK_PATH.read_text())[name], (3, 2, 2)).swapaxes(0, 1)
    np.testing.assert_allclose(found[["statistic", "pvalue"]], expected.reshape(6, 2), 1e-6, 1e-14)


@pytest.mark.parametrize("is_tied", [False, True])
def test_it_holds_its_level(is_tied):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = X[:, 0] + np.exp(X[:, 1] / 3) * rng.standard_t(3, 1000)
    y, Z = (
        np.maximum(y.round(), 0) if is_tied else y,
        rng.binomial(2, 0.3, (1000, 20_000)).astype(np.int8),
    )
    found = Plain([0.25, 0.5, 0.9]).fit(X, y).rank_test(X, y, Z)
    for pvalues in (found.pvalue, found.combined_pvalue):
        assert (pvalues < 0.05).mean() == pytest.approx(0.05, abs=0.006)
        assert (pvalues < 0.001).mean() == pytest.approx(0.001, abs=0.0007)


def test_inputs_gaps_and_an_effect_on_the_spread(client):
    rng = np.random.default_rng(0)
    Z, x = rng.normal(size=(600, 9)), rng.normal(size=600)
    frame = pd.DataFrame(
        {"x": x, "y": x + np.exp(Z[:, 4] / 2) * rng.normal(size=600), "w": 1 + x**2}
    )
    frame.loc[::7, "y"], Z[:, 0], Z[:, 1], Z[:, 2], Z[1, 3] = (
        np.nan,
        3,
        2 * x,
        Z[:, 5] + 1e7,
        np.nan,
    )
    null = Plain([0.1, 0.5, 0.9], formula="y ~ x", missing="drop").fit(frame, None, "w")
    found = null.rank_test(frame, candidates=Z, sample_weight="w").set_index(
        ["candidate", "quantile"]
    )
    assert found.pvalue[[0, 1]].isna().all()
    assert found.pvalue[4, 0.5] > 0.01 > 1e-6 > found.combined_pvalue_fdr[4, 0.5]
    np.testing.assert_allclose(found.statistic[2], found.statistic[5], rtol=1e-6)
    for other in (da.from_array(Z, (250, 4)), pd.DataFrame(Z)):
        again = null.rank_test(frame, candidates=other, sample_weight="w")
        np.testing.assert_allclose(again.statistic, found.statistic, rtol=1e-9)
    with pytest.raises(ValueError, match="not the data"):
        null.rank_test(frame, candidates=Z)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        null.rank_test(frame, candidates=Z[1:], sample_weight="w")
    with pytest.raises(ValueError, match="Candidate 3 has missing values"):
        Plain().fit(x[:, None], Z[:, 8]).rank_test(x[:, None], Z[:, 8], Z)
