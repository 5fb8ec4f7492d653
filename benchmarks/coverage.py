"""How often 95% intervals cover the truth, and how often 5% tests reject it."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dask
import numpy as np
from scipy.special import ndtri

import dqr
from benchmarks import awkward
from benchmarks.peers import verdict

TAUS = np.array([0.25, 0.5, 0.9])
METHODS = {
    "sandwich": "sandwich",
    "nid": "nid",
    **{name: dqr.Bootstrap(100, name) for name in ("weighted", "pairs", "score", "blb")},
}


def trial(make, method, seed):
    X, y, _, _, groups, _ = make(np.random.default_rng(seed), 0.5)
    model = dqr.QuantileRegression(TAUS, inference=method, random_state=seed)
    model.fit(X, y, groups=groups)
    truth = np.array([[z, 1 + z, 1, 0] for z in ndtri(TAUS)])
    rows = np.array([[0.5, 0, 1], [2.5, 1, 0]])
    curve = model.quantile_interval(rows).reshape(2, -1, 2)
    return [
        covers(model.conf_int(), truth).mean(),
        covers(model.conf_int(uniform=True), truth).all(axis=0).mean(),
        covers(curve, truth[:, 0] + rows @ truth[:, 1:].T).mean(),
        model.wald_test("x1 = 1, x2 = 0").pvalue > 0.05,
        model.wald_test(["x1", "x2"], equal_across_quantiles=True).pvalue > 0.05,
    ]


def auto_trial(make, seed):
    """By slope: its error, whether it is covered, its width, and whether the sandwich was taken."""
    case = make(np.random.default_rng(seed))
    model = dqr.QuantileRegression(case.tau, inference="auto", random_state=seed)
    model.fit(case.X.reshape(len(case.y), -1), case.y, groups=case.groups)
    ends, is_sandwich = model.conf_int()[1:], not hasattr(model, "bootstrap_params_")
    slack = 1e-9 * np.abs(case.truth)  # a real table's own fit is itself rounded
    is_covered = covers(ends + np.multiply.outer(slack, [-1, 1]), case.truth)
    found = model.coef_ - case.truth, is_covered, np.diff(ends)[:, 0], is_sandwich
    return np.broadcast_arrays(*found)


def latency_trial(dither, seed, n=100_000, n_users=5000, shift=0.0):
    """A test on whole milliseconds, randomised by user: the effects and their p-values."""
    rng = np.random.default_rng(seed)
    users = rng.integers(n_users, size=n)
    logs = rng.uniform(2.7, 3.4) + rng.normal(0, 0.3, n_users)[users] + rng.normal(0, 0.6, n)
    model = dqr.QuantileRegression([0.5, 0.95, 0.99], inference="auto", dither=dither)
    treated = users[:, None] % 2
    y = np.ceil(np.exp(logs) + shift * treated[:, 0])
    if shift:
        return model.set_params(inference=None).fit(treated, y).coef_[:, 0]
    return model.set_params(random_state=seed).fit(treated, y, groups=users).pvalues_[:, 1]


def covers(intervals, truth):
    return (intervals[..., 0] <= truth) & (truth <= intervals[..., 1])


def quietly(function, seed):
    with dask.config.set(num_workers=1), warnings.catch_warnings(action="ignore"):
        return function(seed)


def repeated(function, n_trials):
    with ProcessPoolExecutor() as pool:
        return np.array(list(pool.map(partial(quietly, function), range(n_trials))))


def auto(n_trials=400, names=awkward.CASES):
    """Each slope of each case is a cell. An interval that is NaN counts as a miss."""
    print(f"\ncoverage of inference='auto', {n_trials} data sets each")
    print(f"  {'':36}sandwich  width over ideal  % covered, by slope")
    cells, widest = [], 0.0
    for name in names:
        make = awkward.CASES[name]
        errors, covered, widths, by_sandwich = repeated(
            partial(auto_trial, make), n_trials
        ).T.swapaxes(0, 1)
        cells += list(rates := 100 * covered.mean(axis=1))
        # The ideal interval spans the middle 95% of the estimates.
        ideal = np.diff(np.quantile(errors, [0.025, 0.975], axis=1), axis=0)[0]
        width = ""
        if make(np.random.default_rng(0)).is_plain:
            ratio = (np.nanmedian(widths, axis=1) / ideal).max()
            width, widest = f"{ratio:.2f}", max(widest, ratio)
        figures = " ".join(f"{rate:5.1f}" for rate in rates)
        print(f"  {name:36}{by_sandwich.mean():8.0%}  {width:>16}  {figures}", flush=True)
    share = np.mean(np.array(cells) >= 93)
    print(f"  least of {len(cells)} cells {min(cells):.1f} {verdict('90', min(cells) >= 90)}")
    print(f"  cells at 93 or more {share:.0%} {verdict('90%', share >= 0.9)}")
    print(f"  widest {widest:.2f} {verdict('under 1.4', widest < 1.4)}")


def rounded(n_trials=400):
    print(f"\nA/A tests on whole milliseconds, {n_trials} each: % rejected at 0.5, 0.95 and 0.99")
    for dither in (None, "auto"):
        rates = 100 * (repeated(partial(latency_trial, dither), n_trials) < 0.05).mean(axis=0)
        print(
            f"  dither={dither!s:5} {rates.round(1)} {verdict('6', rates.max() <= 6)}", flush=True
        )
    shifted = partial(latency_trial, "auto", n=2_000_000, n_users=2_000_000, shift=0.3)
    effects = repeated(shifted, n_trials // 10)[:, 0]
    mean, error = effects.mean(), effects.std(ddof=1) / len(effects) ** 0.5
    goal = verdict("no bias", abs(mean - 0.3) < 3 * error)
    print(f"  a shift of 0.3 at the median of 2 million rows: {mean:.4f} +- {error:.4f} {goal}")


def named(n_trials=200):
    print(
        f"\nnamed methods, {n_trials} trials: % of intervals that cover, and of tests that accept"
    )
    print(f"  {'':26}pointwise  uniform  new x  Wald  equal slopes")
    for make in (awkward.growing_spread, awkward.users):
        for name, method in METHODS.items():
            if (make, name) != (awkward.users, "nid"):
                found = 100 * repeated(partial(trial, make, method), n_trials).mean(axis=0)
                goal = verdict("93 to 97", 93 <= found[0] <= 97)
                figures = "{:9.1f} {:8.1f} {:6.1f} {:5.1f} {:13.1f}".format(*found)
                print(f"  {make.__name__:16}{name:10}{figures}  {goal}", flush=True)
