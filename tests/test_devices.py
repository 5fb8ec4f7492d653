"""The device path, on an array library that refuses to turn into NumPy behind our back."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

from dqr import QuantileRegression, arrays
from dqr.blocks.block import Block
from dqr.blocks.checksum import with_checksum
from dqr.blocks.forms import Codes, Sparse
from dqr.blocks.matrix import Matrix
from dqr.engine import dataset, devices, runners
from tests.gpu import JOBS, fit
from tests.helpers import CARD, METHODS, put, whatever_auto_says
from tests.oracle import regression
from tests.problems import HARD


def memory(host_limit):
    return devices.Memory("card", 1e9)


@pytest.fixture
def stand_in_gpu(monkeypatch):
    monkeypatch.setattr(devices, "CUDA", devices.Device("cuda", put, memory))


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
@whatever_auto_says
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


@pytest.mark.parametrize("name", JOBS)
@whatever_auto_says
def test_cpu_tensors(name):
    torch = pytest.importorskip("torch")
    X, y = regression(1001, 3)
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(y)
    model, expected = fit(name, *tensors), fit(name, X, y)
    assert np.array_equal(model.objective_, expected.objective_)
    assert torch.allclose(model.predict(tensors[0]), torch.tensor(expected.predict(X)))


def test_tensors_of_a_type_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    X, y = (torch.tensor(array).bfloat16() for array in regression(1001, 3))
    expected = fit("plain", X.double().numpy(), y.double().numpy())
    assert (fit("plain", X, y).params_ == expected.params_).all()


@pytest.fixture
def unrepeatable_sums(monkeypatch):
    """On a card, atomic adds and sparse products differ in their last bits from run to run."""

    def wobbling(product):
        def wobbled(form, values):
            exact = product(form, values)
            return exact * (1 + 2.0**-52 * np.random.default_rng().integers(-1, 2, exact.shape))

        return wobbled

    for form, name in [(Sparse, "matvec"), (Sparse, "rmatvec"), (Codes, "rmatvec")]:
        monkeypatch.setattr(form, name, wobbling(getattr(form, name)))


@pytest.mark.filterwarnings("ignore::dqr.InferenceWarning")
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("name", ["two quantiles", "lasso", "ridge", "sandwich", "bootstrap"])
def test_no_certificate_needs_sums_to_repeat(name, tied, frame, never_direct, request):
    rows = frame.assign(y=frame.y.round() * (frame.a > 0)) if tied else frame
    job = clone(JOBS[name]).set_params(formula="y ~ a:city + C(month) + b")
    expected = clone(job).fit(rows)
    request.getfixturevalue("unrepeatable_sums")
    with dask.config.set({"dqr.memory.resident": 0}):
        model = job.fit(dd.from_pandas(rows, npartitions=4))
    assert model.converged_
    np.testing.assert_allclose(model.objective_, expected.objective_, rtol=1e-10)
    if hasattr(model, "stderr_") and not tied:
        np.testing.assert_allclose(model.stderr_, expected.stderr_, rtol=1e-6)


def test_a_sparse_checksum_takes_no_product(monkeypatch):
    X, y = regression(3000, 4)
    monkeypatch.setattr(scipy.sparse.csr_array, "__matmul__", None)

    def checksum(X, y):
        matrix = Matrix((Sparse(scipy.sparse.csr_array(X * (X > 0))),), len(X), True)
        return with_checksum(Block(matrix, y)).checksum % 2**64

    assert checksum(X, y) == checksum(X[::-1], y[::-1])
    assert len({checksum(X, y), checksum(X[::-1], y), checksum(X[:, ::-1], y)}) == 3
