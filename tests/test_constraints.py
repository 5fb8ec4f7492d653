"""Constraints on the coefficients, and quantiles that do not cross, against HiGHS and cvxpy."""

from itertools import product

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint

import dqr
from dqr import PenalizedQuantileRegression, QuantileRegression
from dqr.cli import main
from tests.helpers import lazy
from tests.oracle import constrained_loss, mean_loss, regression
from tests.problems import HARD

pytestmark = pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")
NARROW = [name for name, (X, *_) in HARD.items() if X.shape[1] < 7]
TAUS = [0.3, 0.1, 0.11, 0.5, 0.52, 0.9]


def assert_reaches(model, optimum, X, y, w=None):
    params, taus = np.atleast_2d(model.params_), np.atleast_1d(model.quantile)
    losses = [mean_loss(y - b[0] - X @ b[1:], tau, w) for b, tau in zip(params, taus, strict=True)]
    expected = pytest.approx(optimum, rel=1e-9, abs=1e-12)
    assert np.mean(losses) == expected
    assert np.mean(model.objective_) == expected
    assert model.converged_


def check_constrained(name, n_rows):
    X, y, tau = HARD[name]
    X, y, rng = X[-n_rows:], y[-n_rows:], np.random.default_rng(0)
    matrix = rng.integers(-1, 3, (3, X.shape[1] + 1)) * 1.0
    lower = matrix @ rng.normal(size=matrix.shape[1])
    upper = lower + np.array([0, 0.5, np.inf])
    model = QuantileRegression(tau, constraints=LinearConstraint(matrix, lower, upper)).fit(X, y)
    sides = np.vstack([matrix, -matrix[:2]]), np.append(lower, -upper[:2])
    assert_reaches(model, constrained_loss(X, y, tau, *sides), X, y)
    assert (sides[0] @ model.params_ - sides[1]).min() > -1e-11


def check_non_crossing(name, n_rows):
    X, y = (each[-n_rows:] for each in HARD[name][:2])
    model = QuantileRegression(TAUS, non_crossing=True).fit(X, y)
    assert_reaches(model, constrained_loss(X, y, TAUS, non_crossing=True), X, y)
    corners = np.array(list(product(*zip(X.min(0), X.max(0), strict=True))))
    fitted = (corners @ model.coef_.T + model.intercept_)[:, np.argsort(TAUS)]
    assert np.diff(fitted).min() > -1e-11 * (1 + np.abs(fitted).max())


@pytest.mark.parametrize("name", HARD)
def test_small_hard_problems(name):
    check_constrained(name, 300)


@pytest.mark.parametrize("name", NARROW)
def test_small_hard_problems_do_not_cross(name):
    check_non_crossing(name, 200)


def test_positive_slopes_are_exactly_zero_on_their_bound():
    X, y = regression(2000, 4)
    X, w = X * [1, -1, 1e5, -1e-5], np.random.default_rng(0).lognormal(size=2000)
    model = QuantileRegression([0.2, 0.9], positive=True).fit(X, y, w)
    assert (model.coef_ == 0).tolist() == [[False, True, False, True]] * 2
    assert_reaches(model, constrained_loss(X, y, [0.2, 0.9], np.eye(5)[1:], w=w), X, y, w)


def test_constraints_split_what_equal_columns_share():
    X, y = regression(500, 2)
    X = X[:, [0, 1, 1]]
    model = QuantileRegression(constraints="0 <= x1 <= 0.25, x2 <= 5").fit(X, y)
    assert model.objective_ == pytest.approx(QuantileRegression().fit(X, y).objective_)
    assert 0 <= model.coef_[1] <= 0.25


def test_text_names_terms(frame):
    text = "a + b = 1, 2 * city[T.Oslo] <= month, 3 <= Intercept"
    model = QuantileRegression(formula="y ~ a + b + city + month", constraints=text).fit(frame)
    b = model.estimates_
    assert b["a"] + b["b"] == pytest.approx(1, abs=1e-13)
    assert 2 * b["city[T.Oslo]"] == pytest.approx(b["month"], abs=1e-13)
    assert b["Intercept"] == 3


@pytest.mark.parametrize(
    "formula", ["y ~ bs(x, df=9)", "y ~ bs(x, df=9, include_intercept=True) - 1"]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_spline_is_monotone(formula, sign):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.linspace(0, 10, 2000)})
    table["y"] = sign * (table.x + 2 * np.sin(2 * table.x)) + rng.normal(size=2000)
    free = QuantileRegression(formula=formula).fit(table)
    model = QuantileRegression(formula=formula, monotonic_cst={"x": sign}).fit(table)
    assert np.diff(sign * free.predict(table)).min() < -1e-3
    assert np.diff(sign * model.predict(table)).min() > -1e-12
    assert np.corrcoef(model.predict(table), sign * table.x)[0, 1] > 0.95


@pytest.mark.parametrize(("n", "p"), [(3000, 5), (60, 150)])
@pytest.mark.parametrize(("penalty", "share"), [("l1", 1.0), ("elasticnet", 0.5), ("l2", 0.0)])
def test_penalised_fits(penalty, share, n, p):
    X, y = regression(n, p)
    X[:, 1::2] *= -1
    options = {"penalty": penalty, "alpha": 0.05, "standardize": False, "positive": True}
    model = PenalizedQuantileRegression(0.7, constraints="x0 + x1 + x2 = 1", **options).fit(X, y)
    b = cp.Variable(p, nonneg=True)
    r = y - X @ b - cp.Variable()
    cost = cp.mean(cp.abs(r) / 2 + 0.2 * r)
    cost += 0.05 * (share * cp.sum(b) + (1 - share) * cp.sum_squares(b) / 2)
    cp.Problem(cp.Minimize(cost), [cp.sum(b[:3]) == 1]).solve(solver="CLARABEL")
    assert model.objective_ == pytest.approx(cost.value, rel=1e-7)
    assert model.converged_
    assert model.coef_.min() == 0
    assert model.coef_[:3].sum() == pytest.approx(1, abs=1e-12)


def test_non_crossing_keeps_other_constraints():
    X, y = regression(300, 3)
    X[:, 1] *= -1
    model = QuantileRegression(TAUS, non_crossing=True, positive=True).fit(X, y)
    assert_reaches(model, constrained_loss(X, y, TAUS, np.eye(4)[1:], non_crossing=True), X, y)
    assert model.coef_.min() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"constraints": "x0 >= 0, x1 <= 9, x0 + x2 = -1, x2 >= 0"},
            "hold: .*x0 >= 0.*-1.*x2 >= 0",
        ),
        ({"constraints": "x0 <= -1", "positive": True}, "x0 <= -1.*positive: x0"),
        ({"constraints": "x0 > 0"}, "needs <=, >= or ="),
        ({"constraints": "age >= 0"}, "age"),
        ({"constraints": 3}, "constraints must be"),
        ({"constraints": LinearConstraint(np.ones(7), 0)}, "has 7 columns"),
        ({"monotonic_cst": {"age": 1}}, "names 'age'"),
        ({"monotonic_cst": [1, 2, 0]}, "1, -1 or 0"),
        ({"positive": True, "smoothing": 0.1}, "positive"),
        ({"non_crossing": True, "quantile": TAUS, "solver": "irls"}, "non_crossing"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        QuantileRegression(**options).fit(*regression(50, 3))


@pytest.mark.parametrize("method", ["auto", "sandwich", dqr.Bootstrap(40)])
def test_a_coefficient_on_its_bound_gets_no_error(method):
    X, y = regression(3000, 3)
    X[:, 2] *= -1
    model = QuantileRegression(constraints="x0 + x1 = 2, x2 >= 0", inference=method).fit(X, y)
    assert np.isnan(model.stderr_).tolist() == [False, False, False, True]
    assert model.stderr_[1] == pytest.approx(model.stderr_[2])
    reduced = np.column_stack([X[:, 0] - X[:, 1], X[:, 2]]), y - 2 * X[:, 1]
    by_hand = QuantileRegression(inference=method).fit(*reduced)
    assert model.stderr_[1] == pytest.approx(by_hand.stderr_[1], rel=0.05)


def test_intervals_cover_near_a_bound():
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 2)) @ [[1, 0.9], [0, 0.4]]
        y = X @ [1, 0.03] + rng.normal(size=400)
        model = QuantileRegression(positive=True, inference="auto").fit(X, y)
        covered.append(np.prod(model.conf_int()[1] - 1) < 0)
    assert np.mean(covered) >= 0.9


def test_dask_saving_and_the_command(frame, client, tmp_path, capsys):
    formula, taus = "y ~ a + b + city", [0.5, 0.501, 0.9]
    options = {"constraints": "b >= 0", "non_crossing": True, "formula": formula}
    model = QuantileRegression(taus, inference="auto", **options).fit(frame)
    spread = QuantileRegression(taus, **options).fit(dd.from_pandas(frame, 5))
    assert spread.objective_.sum() == pytest.approx(model.objective_.sum(), rel=1e-9)
    model.save(tmp_path / "model.dqr")
    assert str(dqr.load(tmp_path / "model.dqr").summary()) == str(model.summary())
    frame.to_parquet(path := str(tmp_path / "rows.parquet"))
    flags = ["--constraints", "b >= 0", "--non-crossing", "-q", ",".join(map(str, taus))]
    main(["fit", path, formula, *flags, "--output", str(tmp_path / "cli.dqr")])
    loaded = dqr.load(tmp_path / "cli.dqr")
    assert loaded.objective_.sum() == pytest.approx(model.objective_.sum(), rel=1e-9)


def test_a_linear_constraint_is_saved(tmp_path):
    constraint = LinearConstraint(np.ones((1, 2)), -np.inf, 1)
    QuantileRegression(constraints=constraint).fit(*regression(99, 2)).save(tmp_path / "model.dqr")
    refit = dqr.load(tmp_path / "model.dqr").fit(*regression(99, 2, seed=1))
    assert refit.coef_.sum() == pytest.approx(1)


@pytest.mark.usefixtures("never_direct")
class TestByPasses:
    @pytest.mark.parametrize("name", [name for name in HARD if name != "300 x 100"])
    def test_hard_problems(self, name):
        check_constrained(name, 6000)

    @pytest.mark.parametrize("name", NARROW)
    def test_hard_problems_do_not_cross(self, name):
        check_non_crossing(name, 1500)

    def test_out_of_core(self, out_of_core):
        X, y = regression(60_000, 3)
        X = np.exp(X) * [1, -1, 1]
        for options in [{"positive": True}, {"quantile": [0.5, 0.51], "non_crossing": True}]:
            model = QuantileRegression(**options).fit(*lazy(X, y))
            again = QuantileRegression(**options, random_state=1).fit(X, y)
            assert model.converged_
            assert np.sum(model.objective_) == pytest.approx(np.sum(again.objective_), rel=1e-9)
