import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

from dqr.engine.devices import import_cupy
from dqr.solvers import tuning
from tests.gpu import gpu_cluster
from tests.helpers import LOOPBACK

settings.register_profile("quick", deadline=None, derandomize=True, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(scope="session")
def cupy():
    try:
        return import_cupy()
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")


@pytest.fixture(scope="module", params=[None, 2], ids=["a card each", "two on one card"])
def gpus(request, cupy):
    with gpu_cluster(request.param) as cluster:
        yield cluster


@pytest.fixture
def gpu_client(gpus):
    with Client(gpus) as client:
        yield client


@pytest.fixture(scope="module")
def never_direct():
    """Send small problems down the path of large ones: a sample, passes and active rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "direct_rows", lambda p, tail: 30 * p)
        patch.setattr(tuning, "affordable_rows", lambda n, p, n_problems: 60 * p)
        yield


@pytest.fixture
def out_of_core():
    """Keep no block between passes, and leave the client room for a few thousand rows."""
    with dask.config.set({"dqr.memory.resident": 0, "dqr.memory.client": "2 MB"}):
        yield


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 24_000
    frame = pd.DataFrame(
        {
            "a": rng.standard_normal(n),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n),
            "b": rng.exponential(size=n),
            "month": rng.integers(1, 5, n),
        }
    )
    noise = (1 + frame.b) * rng.standard_t(3, n)
    return frame.assign(y=frame.a - frame.b + 2 * (frame.city == "Oslo") + frame.month + noise)
