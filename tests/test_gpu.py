"""Every public estimator on real GPUs, against its result on the CPU: `pytest -m gpu`."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from sklearn.base import clone

import dqr
from dqr.engine.devices import import_cupy
from dqr.estimators.base import Estimator
from tests.conftest import LOOPBACK
from tests.oracle import regression
from tests.test_inference import METHODS

pytestmark = pytest.mark.gpu

PUBLIC = [getattr(dqr, name) for name in dqr.__all__]
ESTIMATORS = [each() for each in PUBLIC if isinstance(each, type) and issubclass(each, Estimator)]
for each in ESTIMATORS:
    if hasattr(each, "n_landmarks"):  # hundreds would make the tied data slow
        each.n_landmarks = 30
ESTIMATORS += [dqr.QuantileRegression([0.1, 0.9]), dqr.QuantileRegression(solver="irls")]
ESTIMATORS += [dqr.PenalizedQuantileRegression(penalty=name) for name in ("scad", "l2")]


@pytest.fixture(scope="module", autouse=True)
def cupy():
    try:
        return import_cupy()
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return request.param


@pytest.fixture(scope="module", params=["continuous", "tied"])
def data(request):
    X, y = regression(400_001, 8)
    return X, y * (X[:, 1] > 0.3) if request.param == "tied" else y


@pytest.fixture(scope="module", params=[None, [0, 0]], ids=["a card each", "two on one card"])
def gpu_cluster(request):
    dask_cuda = pytest.importorskip("dask_cuda")
    with dask_cuda.LocalCUDACluster(request.param, protocol="tcp", **LOOPBACK) as cluster:
        yield cluster


def assert_as_on_cpu(estimator, on_gpu, on_cpu, device="auto"):
    model = clone(estimator).set_params(device=device).fit(*on_gpu)
    expected = clone(estimator).set_params(device="cpu").fit(*on_cpu)
    assert (model.device_, model.converged_) == ("cuda", True)
    rel = 1e-6 if estimator.get_params().get("solver") == "irls" else 1e-9
    assert model.score(*on_cpu) == pytest.approx(expected.score(*on_cpu), rel=rel)
    assert b"cupy" not in pickle.dumps(model)
    return model


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cupy(cupy, estimator, data, dtype):
    on_cpu = [array.astype(dtype) for array in (*data, 1 + data[0][:, 0] ** 2)]
    on_gpu = [cupy.asarray(array) for array in on_cpu]
    model = assert_as_on_cpu(estimator, on_gpu, on_cpu)
    np.testing.assert_allclose(model.predict(on_gpu[0]).get(), model.predict(on_cpu[0]), atol=1e-9)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_inference(cupy, method):
    X, y = regression(100_001, 4)
    groups = None if method in ("nid", "iid") else np.arange(len(y)) % 999
    on_gpu, on_cpu = (
        dqr.QuantileRegression(inference=method).fit(move(X), move(y), groups=groups)
        for move in (cupy.asarray, np.asarray)
    )
    np.testing.assert_allclose(on_gpu.stderr_, on_cpu.stderr_, rtol=1e-6)


def test_search(cupy, data):
    search = dqr.GridSearchCV(dqr.PenalizedQuantileRegression(), {"alpha": [1e-3, 0.1]})
    on_gpu, on_cpu = (clone(search).fit(*map(move, data)) for move in (cupy.asarray, np.asarray))
    assert on_gpu.device_ == "cuda"
    assert on_gpu.best_score_ == pytest.approx(on_cpu.best_score_, rel=1e-6)


def test_torch(estimator, data):
    torch = pytest.importorskip("torch")
    on_gpu = [torch.as_tensor(array, device="cuda") for array in data]
    assert assert_as_on_cpu(estimator, on_gpu, data).predict(on_gpu[0]).is_cuda


def test_sparse_and_factors(estimator, data, frame):
    sparse = scipy.sparse.csr_array(np.where(data[0] > 1, data[0], 0)), data[1]
    assert_as_on_cpu(estimator, sparse, sparse, "cuda")
    assert_as_on_cpu(estimator, (frame, "y"), (frame, "y"), "cuda")


def test_four_times_the_device_budget(estimator, data):
    with dask.config.set({"dqr.memory.resident": sum(array.nbytes for array in data) // 4}):
        assert_as_on_cpu(estimator, data, data, "cuda")


def test_cluster(cupy, gpu_cluster, estimator, data, frame):
    X, y = da.from_array(data[0], (50_000, -1)), da.from_array(data[1], 70_000)
    with Client(gpu_cluster):
        assert_as_on_cpu(estimator, [each.map_blocks(cupy.asarray) for each in (X, y)], data)
        assert_as_on_cpu(estimator, data, data)
        assert_as_on_cpu(estimator, (dd.from_pandas(frame, npartitions=4), "y"), (frame, "y"))
        with dask.config.set({"dqr.memory.resident": X.nbytes // 4}):
            assert_as_on_cpu(estimator, (X, y), data)
