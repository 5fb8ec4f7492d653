"""Standard errors, against quantreg and against their definitions written out in NumPy."""

import json
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import dqr
from dqr import Bootstrap, InferenceWarning, QuantileRegression, Sandwich
from dqr.inference import clusters
from dqr.passes import residuals
from dqr.passes.densities import KERNELS
from tests.helpers import METHODS, whatever_auto_says
from tests.oracle import regression
from tests.reference import make_quantreg as reference

GAUSSIAN = Sandwich(kernel="gau")


def fit(X, y, inference="sandwich", tau=0.3137, **more):
    return QuantileRegression(tau, inference=inference).fit(X, y, **more)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("name", "method"), [("ker", GAUSSIAN), ("nid", "nid"), ("iid", "iid")])
@pytest.mark.parametrize("table", reference.TABLES)
@whatever_auto_says
def test_matches_quantreg(table, name, method, lazy):
    expected, (X, y) = json.loads(reference.PATH.read_text())[table], reference.matrices(table)
    with dask.config.set({"dqr.memory.resident": 0}):
        model = fit(da.from_array(X, (len(X) // 7, -1)) if lazy else X, y, method, reference.TAUS)
    np.testing.assert_allclose(model.params_, [each["params"] for each in expected], rtol=1e-9)
    np.testing.assert_allclose(model.stderr_, [each[name] for each in expected], rtol=1e-6)


def test_rounded_tallies_lose_nothing_visible(monkeypatch):
    X, y = regression(300_000, 2)
    exact = fit(X, y).stderr_
    monkeypatch.setattr(residuals, "_MOST_VALUES", 2**12)  # a thousand times coarser than in use
    np.testing.assert_allclose(fit(X, y).stderr_, exact, rtol=1e-5)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_densities(name):
    kernel = KERNELS[name]
    for power, expected in [(0, 1), (2, kernel.sd**2)]:
        half = integrate.quad(lambda u, k=power: u**k * kernel.of(np, u), 0, 9, points=[0.5, 1])[0]
        assert 2 * half == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["hsheather", "bofinger", "chamberlain"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_and_rule_finds_the_true_error(kernel, rule):
    X, y = np.random.default_rng(0).standard_normal((2, 400_000))
    model = fit(X[:, None], y, Sandwich(kernel=kernel, bandwidth=rule), 0.5)
    np.testing.assert_allclose(model.stderr_, (np.pi / 2 / len(y)) ** 0.5, rtol=0.1)


def users(seed=0, n_users=500, rows_each=50):
    """Treatment by user, with no effect. Each user's rows lie all over the table."""
    rng = np.random.default_rng(seed)
    user = rng.permutation(n_users * rows_each) % n_users
    y = rng.standard_normal(n_users)[user] + rng.standard_normal(len(user))
    return pd.DataFrame(
        {"treated": user % 2, "x": rng.random(len(y)), "y": y, "id": [f"u{i}" for i in user]}
    )


@pytest.mark.parametrize("engine", ["memory", "threads", "cluster", "small shards"])
def test_clustered_sandwich_against_its_formula(request, monkeypatch, engine):
    table, taus = users(), np.array([0.3137, 0.8137])
    if engine == "cluster":
        request.getfixturevalue("client")
    if engine in ("cluster", "small shards"):
        monkeypatch.setattr(clusters, "_SHARD_BYTES", 20_000)
    if engine == "small shards":
        monkeypatch.setattr("dqr.engine.graph.GraphDataset.shuffle_room", 50_000)
    given = table if engine == "memory" else dd.from_pandas(table, npartitions=5)
    model = fit(given, "y", GAUSSIAN, taus, groups="id")

    X, n = np.column_stack([np.ones(len(table)), table[["treated", "x"]]]), len(table)
    for tau, params, cov in zip(taus, model.params_, model.cov_, strict=True):
        r, z = table.y.to_numpy() - X @ params, stats.norm.ppf(tau)
        b = (1.5 * (1.959963984540054 * stats.norm.pdf(z)) ** 2 / (2 * z * z + 1) / n) ** (1 / 3)
        h = np.diff(stats.norm.ppf([tau - b, tau + b])) * min(r.std(ddof=1), stats.iqr(r) / 1.34)
        bread = np.linalg.inv(X.T * stats.norm.pdf(r, scale=h) @ X)
        scores = pd.DataFrame(X * (tau - (r < -1e-12))[:, None]).groupby(table.id).sum().to_numpy()
        np.testing.assert_allclose(cov, bread @ scores.T @ scores @ bread * 500 / 499, rtol=1e-7)
    assert "Clusters   500" in repr(model.summary())


def test_cluster_labels_of_any_type():
    table = users()
    numbers = table.id.str[1:].astype(int)
    X, expected = table[["treated", "x"]], fit(table, "y", groups="id").stderr_
    for labels in (numbers, numbers * 0.5, table.id.astype("category"), list(table.id)):
        np.testing.assert_allclose(fit(X, table.y, groups=labels).stderr_, expected)
    # The partition that misses a label holds floats, and the other integers.
    pieces = [
        table.assign(id=numbers)[:9000],
        table.assign(id=numbers.mask(table.index == 9000))[9000:],
    ]
    lazy = dd.from_map(lambda i: pieces[i], range(2), meta=pieces[1][:0], enforce_metadata=False)
    with pytest.raises(ValueError, match="groups has missing"):
        fit(lazy, "y", groups="id")
    model = QuantileRegression(inference="sandwich", missing="drop").fit(lazy, "y", groups="id")
    assert "Clusters   500" in repr(model.summary())


def test_clusters_hold_false_positives_at_five_percent():
    rejected = np.array(
        [
            [
                fit(table[["treated"]], table.y, groups=g).pvalues_[1] < 0.05
                for g in (table.id, None)
            ]
            for table in map(users, range(100))
        ]
    )
    assert 1 <= rejected[:, 0].sum() <= 11
    assert rejected[:, 1].sum() > 40


@pytest.mark.parametrize("method", ["sandwich", "nid", Bootstrap(100, "score")], ids=str)
def test_coverage_when_the_spread_grows_with_x(method):
    covered = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 3, 3000)
        low, high = (
            fit(x[:, None], (1 + x) * rng.standard_normal(len(x)), method, 0.75).conf_int().T
        )
        covered += list((low < stats.norm.ppf(0.75)) & (stats.norm.ppf(0.75) < high))
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("baseline", [False, True])
@whatever_auto_says
def test_coverage_for_a_level_of_30_rows(baseline):
    covered = []
    for seed in range(80):
        rng, level = np.random.default_rng(seed), (np.arange(300_000) < 30) != baseline
        X = np.column_stack([level, rng.random(len(level))])
        low, high = fit(X, rng.standard_normal(len(X)), tau=0.51).conf_int()[1]
        covered.append(low < 0 < high)
    assert 0.88 <= np.mean(covered) < 1


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_weights_are_sampling_weights_and_units_carry_over(method):
    X, y = regression(20_000, 2)
    w = np.random.default_rng(0).uniform(0.2, 3, len(y))
    base, scaled = (
        fit(X, y, method, sample_weight=w),
        fit(X * [1e6, 1], y * 1e-6, method, sample_weight=w * 1e4),
    )
    np.testing.assert_allclose(scaled.stderr_ * [1e6, 1e12, 1e6], base.stderr_, rtol=1e-3)
    if method != "iid":
        np.testing.assert_allclose(base.stderr_, fit(X, y, sample_weight=w).stderr_, rtol=0.35)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_redundant_columns_get_nan(method):
    X, y = regression(2000, 2)
    with pytest.warns(dqr.RedundantColumnsWarning) as caught:
        model = fit(X[:, [0, 0, 1]], y, method)
    assert len(caught) == 1
    assert np.isnan(model.stderr_).tolist() == [False, False, True, False]
    np.testing.assert_allclose(
        model.stderr_[[0, 1, 3]],
        fit(X, y, method).stderr_,
        rtol=0.3 if "blb" in str(method) else 1e-6,
    )
    assert np.isfinite(model.quantile_interval(X[:, [0, 0, 1]])).all()
    assert model.wald_test().df == 2


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("case", ["tau 0.02", "4 x 2", "tied", "constant", "one-row level"])
def test_sane_errors_or_one_plain_warning(case, method, recwarn):
    X, y = regression(4 if case == "4 x 2" else 1000, 2)
    if case == "one-row level":
        X[:, 1] = np.arange(len(y)) == 3
    y = {"tied": np.round(y / 3), "constant": 0 * y + 2}.get(case, y)
    model = fit(X, y, method, 0.02 if case == "tau 0.02" else 0.5)
    assert [each.category for each in recwarn] in ([], [InferenceWarning])
    assert recwarn or ((model.stderr_ > 0.01) & (model.stderr_ < 3)).all()
    assert recwarn or case in ("tau 0.02", "tied")
    if case == "one-row level":
        assert np.isnan(model.stderr_).tolist() == [False, False, True]
        assert np.isnan(model.quantile_interval(X[2:5])[:, 0]).tolist() == [False, True, False]


@whatever_auto_says
def test_intervals():
    X, y = regression(5000, 2)
    model = fit(X, y, tau=[0.9, 0.25, 0.5])
    pointwise, uniform = model.conf_int(), model.conf_int(uniform=True)
    multiple = stats.t.ppf(0.975, 4997)
    np.testing.assert_allclose(pointwise[..., 1], model.params_ + multiple * model.stderr_)
    ratio = (uniform[..., 1] - model.params_) / model.stderr_
    assert ((ratio > 2.2) & (ratio < stats.norm.isf(0.025 / 3) + 0.02)).all()  # Bonferroni's
    with pytest.raises(ValueError, match=r"pass 0\.95"):
        model.conf_int(0.05)

    rows = np.column_stack([np.ones(9), X[:9]])
    margins = multiple * np.sqrt(np.einsum("ip,kpq,iq->ik", rows, model.cov_, rows))
    intervals = model.quantile_interval(dd.from_pandas(pd.DataFrame(X[:9]))).compute()
    assert list(intervals.columns[:2]) == ["q0.9 lower", "q0.9 upper"]
    np.testing.assert_allclose(intervals.to_numpy()[:, 1::2], model.predict(X[:9], False) + margins)


def test_wald_tests(frame):
    one = fit(frame, "y")
    assert one.wald_test("b").statistic == pytest.approx((one.params_[4] / one.stderr_[4]) ** 2)
    assert one.wald_test("city[T.Pune]").pvalue == pytest.approx(one.pvalues_[3])
    by_text = one.wald_test("a = 1, `city[T.Oslo]` = 2 * month")
    assert by_text == one.wald_test([[0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, -2]], [1, 0])
    assert by_text.pvalue > 0.01
    with pytest.raises(ValueError, match="The terms are"):
        one.wald_test("wind = 0")

    many = fit(frame, "y", tau=[0.2, 0.5, 0.8])
    assert many.wald_test("b", equal_across_quantiles=True).pvalue < 1e-9  # b sets the spread
    assert many.wald_test(["a", "month"], equal_across_quantiles=True).pvalue > 0.01
    assert many.wald_test(equal_across_quantiles=True).df == 10


def test_summary_plot_and_pickle(frame):
    mpl.use("agg")
    model = pickle.loads(pickle.dumps(fit(frame, "y", tau=[0.8, 0.2])))
    table = model.summary().to_frame()
    assert list(table.columns) == [
        "quantile",
        "term",
        "estimate",
        "stderr",
        "pvalue",
        "lower",
        "upper",
    ]
    np.testing.assert_array_equal(table[["lower", "upper"]], model.conf_int().reshape(-1, 2))
    assert "sandwich, Epanechnikov kernel, Hall-Sheather" in repr(model.summary())
    (axes,) = model.plot("b").axes
    assert axes.lines[0].get_xydata().tolist() == [
        [0.2, model.coef_[1, 3]],
        [0.8, model.coef_[0, 3]],
    ]
    assert len(axes.collections) == 2


@whatever_auto_says
def test_options():
    X, y = regression(100, 1)
    assert not hasattr(fit(X, y, None), "stderr_")
    assert not hasattr(fit(X, y), "bootstrap_params_")
    for inference, message in [
        ("nid", "takes no groups"),
        (None, "pass inference"),
        ("hc", "one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(X, y, inference, groups=np.arange(100))
    for make in (
        lambda: Sandwich(kernel="tri"),
        lambda: Bootstrap(1),
        lambda: Bootstrap(9, "wild"),
    ):
        with pytest.raises(ValueError, match="must be"):
            make()


@pytest.mark.parametrize("method", ["sandwich", Bootstrap(9, "score")], ids=str)
def test_very_many_clusters_are_counted(method):
    X, y = regression(300_000, 1)
    assert fit(X, y, method, groups=np.arange(len(y)) // 2).summary().facts["Clusters"] == "150,000"
