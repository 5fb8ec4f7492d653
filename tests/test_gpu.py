"""Every estimator, inference method and search on GPUs, against the CPU: `pytest -m gpu`."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

from dqr import Bootstrap, evaluate
from dqr import QuantileRegression as Plain
from dqr.solvers import tuning
from tests.gpu import JOBS, LINEAR, assert_alike, fit, grouped, on_cpu
from tests.helpers import whatever_auto_says
from tests.oracle import regression
from tests.panels import awkward_panel

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy", "never_direct"), whatever_auto_says]

N_ROWS = 12_001


@pytest.fixture(scope="module", params=["continuous", "tied"])
def data(request):
    X, y = regression(N_ROWS, 4)
    return X, y * (X[:, 1] > 0.3) if request.param == "tied" else y


@pytest.fixture(scope="module")
def continuous():
    return regression(N_ROWS, 4)


@pytest.mark.parametrize("name", JOBS)
def test_arrays_on_one_card(cupy, name, continuous):
    X, y = continuous
    weights = np.ceil(1 + X[:, 0] ** 2)
    model = fit(name, *map(cupy.asarray, (X, y, weights)))
    assert_alike(model, on_cpu(name, X, y, weights))
    assert b"cupy" not in pickle.dumps(model)
    np.testing.assert_allclose(model.predict(cupy.asarray(X)).get(), model.predict(X), atol=1e-9)
    assert model.score(cupy.asarray(X), y) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("name", LINEAR)
def test_float32_and_ties(cupy, name, data):
    X, y = (array.astype(np.float32) for array in data)
    assert_alike(fit(name, cupy.asarray(X), cupy.asarray(y)), on_cpu(name, X, y))


@pytest.mark.parametrize("name", LINEAR)
def test_sparse_columns_and_factors(cupy, name, data, frame):
    from cupyx.scipy.sparse import csr_matrix

    def to_card(rows):
        return csr_matrix(scipy.sparse.csr_matrix(rows))

    X, y = scipy.sparse.csr_array(np.where(data[0] > 1, data[0], 0)), data[1]
    assert_alike(fit(name, X, y, device="cuda"), expected := on_cpu(name, X, y))
    on_card = da.from_array(X.toarray(), (4000, -1)).map_blocks(to_card, meta=to_card(X[:1]))
    with dask.config.set({"dqr.memory.resident": 0}):  # so that checksums are compared
        assert_alike(fit(name, on_card, y), expected)
    assert_alike(fit(name, frame[:9000], "y", device="cuda"), on_cpu(name, frame[:9000], "y"))


@pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")
def test_rows_without_a_prediction(cupy, continuous):
    X, y = np.c_[continuous[0], np.zeros(N_ROWS)], continuous[1]
    X[0, 0] = np.nan
    model = clone(JOBS["plain"]).set_params(missing="drop").fit(cupy.asarray(X), y)
    X[1, -1] = 1
    with pytest.warns(match="cannot determine"):
        assert np.isnan(model.predict(cupy.asarray(X)).get()).sum() == 2


def test_errors_after_the_fit(cupy, continuous):
    X, y = map(cupy.asarray, continuous)
    model = fit("plain", X, y).infer(X, y, method="bootstrap")
    expected = on_cpu("plain", *continuous).infer(*continuous, method="bootstrap")
    assert_alike(model, expected)
    bands = model.quantile_interval(X[:99]).get()
    np.testing.assert_allclose(bands, expected.quantile_interval(continuous[0][:99]), atol=1e-7)
    np.testing.assert_allclose(model.marginal_effects(X).estimate, model.coef_)


@pytest.mark.filterwarnings("ignore::dqr.InferenceWarning")
@pytest.mark.parametrize("kind", ["plain", "counts"])
def test_fixed_effects(kind, monkeypatch):
    monkeypatch.setattr(tuning, "panel_is_direct", lambda *_: False)
    frame, formula = awkward_panel(kind, n_levels=400), "y ~ x + z | worker + firm"
    expected = Plain([0.3137, 0.8], formula=formula).fit(frame, sample_weight="w")
    model = clone(expected).set_params(device="cuda").fit(frame, sample_weight="w")
    assert_alike(model, expected)
    assert model.score(frame, sample_weight="w") == pytest.approx(-model.objective_.mean(), 1e-9)
    model.infer(frame, sample_weight="w", method=Bootstrap(3))
    assert (model.stderr_ >= 0).all()


def test_many_responses_and_a_scan(cupy, continuous):
    (X, y), Z = continuous, np.random.default_rng(0).normal(size=(N_ROWS, 3))
    expected = Plain(0.3137).fit(X, Z)
    model = Plain(0.3137).fit(*map(cupy.asarray, (X, Z)))
    assert model.device_ == "cuda"
    np.testing.assert_allclose(model.objective_, expected.objective_, rtol=1e-9)
    np.testing.assert_allclose(model.predict(cupy.asarray(X)).get(), model.predict(X), atol=1e-9)
    null = on_cpu("two quantiles", X, y)
    found = null.rank_test(*map(cupy.asarray, (X, y, Z)))
    np.testing.assert_allclose(found.statistic, null.rank_test(X, y, Z).statistic, rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": "x0 + x1 = 1, x2 <= 0.5"},
        {"quantile": [0.5, 0.501], "non_crossing": True},
        {"censored_at": (None, 3.0)},
    ],
    ids=str,
)
def test_restricted_fits(cupy, continuous, options):
    expected = Plain(**options, inference="sandwich").fit(*continuous)
    model = clone(expected).fit(*map(cupy.asarray, continuous))
    assert model.device_ == "cuda"
    assert np.sum(model.objective_) == pytest.approx(np.sum(expected.objective_), rel=1e-9)
    np.testing.assert_allclose(model.stderr_, expected.stderr_, rtol=0.02)


def test_the_report_on_forecasts(cupy, continuous):
    X, y = map(cupy.asarray, continuous)
    model = Plain(taus := [0.1, 0.5, 0.9]).fit(X, y)
    expected = evaluate(continuous[1], model.predict(continuous[0]), taus)
    assert evaluate(y, model.predict(X), taus).crps == pytest.approx(expected.crps)
    assert model.predict_interval(X, 0.8).shape == (N_ROWS, 2)


def test_cuda_tensors(continuous):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    X, y = (torch.as_tensor(array, device="cuda") for array in continuous)
    assert_alike(model := fit("plain", X, y), on_cpu("plain", *continuous))
    assert model.predict(X).is_cuda


@pytest.mark.parametrize("name", JOBS)
def test_parquet_on_a_cluster(gpu_client, name, continuous, tmp_path):
    X, y = continuous
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y)
    if (groups := grouped(name, len(y))) is not None:
        rows = rows.join(pd.DataFrame(groups).add_prefix("groups"))
    dd.from_pandas(rows, npartitions=6).to_parquet(tmp_path)
    # Half of the blocks stay on the cards, and the searches share passes.
    with dask.config.set({"dqr.memory.resident": X.nbytes // 2, "dqr.memory.client": "8 MB"}):
        model = fit(name, dd.read_parquet(tmp_path), "y")
        assert_alike(model, on_cpu(name, X, y))


@pytest.mark.parametrize("name", ["plain", "bootstrap", "search", "simex"])
def test_arrays_on_a_cluster(cupy, gpu_client, name, continuous):
    X, y = da.from_array(continuous[0], (2500, -1)), da.from_array(continuous[1], 3500)
    expected = on_cpu(name, *continuous)
    assert_alike(fit(name, X.map_blocks(cupy.asarray), y.map_blocks(cupy.asarray)), expected)
    assert_alike(fit(name, *continuous), expected)
    assert_alike(fit(name, *map(cupy.asarray, continuous)), expected)


def test_the_example():
    script = Path(__file__).parents[1] / "examples/multi_gpu.py"
    printed = subprocess.check_output([sys.executable, script, "40000"], text=True)
    assert "fitted on cuda and cuda" in printed
    differences = re.findall(r"\d\.\de[-+]\d+", printed.partition("Largest differences")[2])
    assert len(differences) == 3
    assert max(map(float, differences)) < 1e-8
