"""The device path, on an array library that refuses to turn into NumPy behind our back."""

import array_api_strict as xp
import dask
import dask.dataframe as dd
import numpy as np
import pytest

from dqr import QuantileRegression, arrays
from dqr.engine import dataset, devices, runners
from tests.oracle import regression
from tests.test_inference import METHODS
from tests.test_optimality import HARD

CARD = xp.Device("device1")


def put(values):
    return xp.asarray(values, device=CARD) if isinstance(values, np.ndarray) else values


def free_memory(host_limit):
    return 1e9


@pytest.fixture
def stand_in_gpu(monkeypatch):
    monkeypatch.setattr(devices, "CUDA", devices.Device("cuda", put, free_memory))


def test_the_stand_in_is_strict():
    with pytest.raises(RuntimeError):
        np.asarray(put(np.ones(3)))


@pytest.mark.parametrize("name", ["plain", "60% zeros", "rare baseline", "cauchy", "300 x 100"])
@pytest.mark.parametrize("solver", ["auto", "irls"])
def test_arrays_fit_where_they_lie(name, solver, never_direct):
    X, y, tau = HARD[name]
    w = np.arange(1, len(y) + 1) % 3.0
    X_missing = np.where(np.arange(len(y))[:, None] == 7, np.nan, X).astype(np.float32)
    model = QuantileRegression([tau, 0.7], solver=solver, missing="drop")
    expected = model.fit(X_missing, y, w).objective_
    model.fit(put(X_missing), put(y), w)
    assert model.device_ == "cuda"
    np.testing.assert_allclose(model.objective_, expected, rtol=1e-6 if solver == "irls" else 1e-10)
    assert model.score(put(X), put(y)) == pytest.approx(model.score(X, y))
    predicted = model.predict(put(X))
    assert predicted.device == CARD
    np.testing.assert_allclose(arrays.download(predicted), model.predict(X))


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_inference(method, clustered):
    X, y = regression(20_000, 3)
    X[:, 2] = np.arange(len(y)) < 40
    groups = np.arange(len(y)) % 500 if clustered and method not in ("nid", "iid") else None
    on_card, on_host = (
        QuantileRegression([0.3137, 0.7137], inference=method).fit(move(X), move(y), groups=groups)
        for move in (put, np.asarray)
    )
    np.testing.assert_allclose(on_card.stderr_, on_host.stderr_, rtol=1e-6)
    intervals = arrays.download(on_card.quantile_interval(put(X[:99, :])))
    np.testing.assert_allclose(intervals, on_host.quantile_interval(X[:99]), atol=1e-6)


def test_the_cpu_can_be_asked_for():
    X, y = regression(1000, 3)
    model = QuantileRegression(device="cpu").fit(put(X), put(y))
    assert model.device_ == "cpu"
    assert (model.params_ == QuantileRegression().fit(X, y).params_).all()


@pytest.mark.parametrize("resident", [0, "1 GB"])
@pytest.mark.parametrize("lazy", [False, True])
def test_host_blocks_move_to_the_device(stand_in_gpu, frame, lazy, resident, monkeypatch):
    expected = QuantileRegression(0.3137).fit(frame, "y")
    moved = []
    spy = devices.CUDA._replace(put=lambda values: moved.append(values.size) or put(values))
    monkeypatch.setattr(devices, "CUDA", spy)
    with dask.config.set({"dqr.memory.resident": resident}):
        model = QuantileRegression(0.3137, device="cuda")
        model.fit(dd.from_pandas(frame, npartitions=3) if lazy else frame, "y")
    np.testing.assert_allclose(model.params_, expected.params_)
    # Once if they fit, and else for every pass but the one that finds the levels.
    assert sum(moved) == frame.size * (1 if resident else model.n_passes_ - 1)


def test_a_dask_cuda_cluster_is_used_by_default(stand_in_gpu, client, frame, monkeypatch):
    expected = QuantileRegression(0.3137).fit(frame, "y")
    assert expected.device_ == "cpu"

    monkeypatch.setitem(runners._uses_dask_cuda, client, True)
    model = QuantileRegression(0.3137).fit(frame, "y")
    assert model.device_ == "cuda"
    np.testing.assert_allclose(model.params_, expected.params_)


@pytest.mark.parametrize("taus", [[0.5], np.arange(1, 10) / 10])
@pytest.mark.parametrize("zeros", [0, 0.6])
def test_little_crosses_to_the_host(monkeypatch, taus, zeros):
    X, y = regression(600_000, 5)
    y *= np.random.default_rng(0).random(len(y)) > zeros
    passes = []
    download, reduce = arrays.download, dataset.Dataset.reduce

    def counted_download(array):
        host = download(array)
        if passes and passes[-1][0]:
            passes[-1][1].append(host.nbytes)
        return host

    def counted_reduce(data, function):
        passes.append([True, []])
        result = reduce(data, function)
        passes[-1][0] = False
        return result

    def counted_scalar(convert):
        def counted(array):
            if passes and passes[-1][0]:
                passes[-1][1].append(8)
            return convert(array)

        return counted

    monkeypatch.setattr(arrays, "download", counted_download)
    monkeypatch.setattr(dataset.Dataset, "reduce", counted_reduce)
    for name in ("__bool__", "__int__", "__float__", "__index__"):
        array_type = type(put(np.ones(1)))
        monkeypatch.setattr(array_type, name, counted_scalar(getattr(array_type, name)))
    assert QuantileRegression(taus).fit(put(X), put(y)).converged_

    transfers = [sizes for _, sizes in passes if sizes]
    assert len(transfers) >= 2
    # Two for each kind of request, and two more for each quantile that lies on the ties.
    assert max(map(len, transfers)) <= 4 + 2 * len(taus) * bool(zeros)
    assert max(map(sum, transfers)) <= 0.12 * len(taus) * X.nbytes


def test_no_gpu_is_an_error_and_not_a_fallback(request):
    try:
        devices.import_cupy()
    except RuntimeError:
        for _ in ("threads", "cluster"):
            with pytest.raises(RuntimeError, match="'cuda12' or 'cuda13' extra"):
                QuantileRegression(device="cuda").fit(*regression(100, 2))
            request.getfixturevalue("client")
    else:
        pytest.skip("this machine has a GPU")


def test_cpu_tensors():
    torch = pytest.importorskip("torch")
    X, y = regression(1000, 3)
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(y)
    model = QuantileRegression().fit(*tensors)
    assert (model.params_ == QuantileRegression().fit(X, y).params_).all()
    assert torch.allclose(model.predict(tensors[0]), torch.tensor(model.predict(X)))
