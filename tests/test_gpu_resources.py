"""Which cards a fit uses, and how much of them.

These need cards whose size can be set and whose work is counted, and so run only under emulation.
"""

import gc
import sys
from contextlib import contextmanager, nullcontext
from importlib import import_module
from itertools import product
from types import ModuleType, SimpleNamespace

import dask
import dask.array as da
import pytest
import scipy.sparse
from distributed import Client

from dqr import QuantileRegression
from dqr.blocks.forms import Dense
from dqr.engine import devices
from dqr.engine.graph import GraphDataset
from dqr.engine.runners import current_runner
from tests.gpu import JOBS, assert_alike, fit, gpu_cluster, on_cpu
from tests.helpers import whatever_auto_says
from tests.oracle import regression

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy"), whatever_auto_says]

CARD = 4 * 2**20


@pytest.fixture(scope="module")
def cards():
    return pytest.importorskip("cupy_on_cpu", reason="only emulated cards have counters")


@contextmanager
def sized(cards, n_bytes):
    before = cards.card_size(0)
    cards.set_card_size(n_bytes)
    try:
        yield
    finally:
        cards.set_card_size(before)


@pytest.fixture
def counters(cards, cupy):
    gc.collect()
    for card in (0, 1):
        with cupy.cuda.Device(card):
            cupy.get_default_memory_pool().free_all_blocks()
    cards.reset_counters()
    return cards.counters


@pytest.fixture
def small_cards(cards, counters):
    with sized(cards, CARD):
        yield


@pytest.fixture(scope="module")
def large():
    """Four times the card."""
    return regression(4 * CARD // (8 * 25) + 1, 24)


@pytest.fixture
def kept(monkeypatch):
    """The share of its blocks that each data set had resident at the end."""
    shares, close = [], GraphDataset.__exit__

    def counting(data, *error):
        shares.append(len(data._slots) / data.n_blocks)
        close(data, *error)

    monkeypatch.setattr(GraphDataset, "__exit__", counting)
    return shares


@pytest.mark.parametrize("name", JOBS)
def test_data_four_times_the_card(small_cards, counters, large, name, kept):
    with dask.config.set(num_workers=16):
        model = fit(name, *large, device="cuda")
    # The table of rank scores has a fixed size, which shows on so small a card.
    assert counters().peak_bytes[0] < (1 if name == "rank" else 0.95) * CARD
    assert kept[0] > 0.1
    assert_alike(model, on_cpu(name, *large))


@pytest.mark.parametrize("kind", ["matrix", "interaction"])
def test_sparse_blocks_count_by_their_bytes(small_cards, counters, large, frame, kind, kept):
    if kind == "matrix":
        inputs, formula = (scipy.sparse.csr_array(large[0]), large[1]), None
    else:
        inputs, formula = (frame.loc[frame.index.repeat(8)],), "y ~ city:bs(a, df=4) + city:b"
    assert QuantileRegression(formula=formula, device="cuda").fit(*inputs).converged_
    assert counters().peak_bytes[0] < 0.95 * CARD
    assert 0.05 < kept[0] < 0.5


@pytest.mark.parametrize("order", "CF")
def test_a_pass_reads_a_dense_block_in_one_kernel(cupy, counters, order, monkeypatch):
    X, y = regression(200_000, 12)
    X, y = cupy.asarray(X, order=order), cupy.asarray(y)
    QuantileRegression().fit(X, y)  # the kernel's first use checks it
    loop = import_module("dqr.passes.fused.gpu")
    swept, sweep = [], loop.sweep

    def counting(tile, *arguments):
        swept.append(len(tile.y) * cupy.may_share_memory(tile.dense, X))
        return sweep(tile, *arguments)

    monkeypatch.setattr(loop, "sweep", counting)
    monkeypatch.setattr(Dense, "rmatvec", None)
    before = sum(counters().launches)
    model = QuantileRegression(0.9).fit(X, y)
    assert sum(swept) == model.n_passes_ * len(y)
    assert sum(counters().launches) - before <= 20 * model.n_passes_


def test_what_fits_stays_however_many_cores(small_cards, counters, large, kept):
    X, y = (array[: len(array) // 8] for array in large)
    with dask.config.set(num_workers=16):
        fit("plain", X, y, device="cuda")
    assert kept == [1]
    assert counters().bytes_up < 1.1 * (X.nbytes + y.nbytes)


@pytest.mark.parametrize("n_on_one_card", [None, 2], ids=["a card each", "two on one card"])
def test_a_cluster_stays_inside_its_cards(cards, counters, large, n_on_one_card, kept):
    X = scipy.sparse.csr_array(large[0])
    with sized(cards, CARD), gpu_cluster(n_on_one_card) as cluster, Client(cluster):
        n_cards = 1 if n_on_one_card else 2
        assert current_runner().memory(devices.CUDA).room <= 0.7 * CARD * n_cards
        for name, inputs in [("bootstrap", large), ("search", large), ("plain", (X, large[1]))]:
            assert_alike(fit(name, *inputs), on_cpu(name, *inputs))
    assert max(counters().peak_bytes) < 0.95 * CARD
    assert min(kept) > 0.05 * n_cards


def test_every_card_works(cards, counters):
    X, y = regression(40_001, 2)
    with gpu_cluster() as cluster, Client(cluster):
        # With the large budget the fits are scattered, and with the small one they share passes.
        for name, budget in product(["search", "bootstrap", "simex"], ["1 GiB", "8 MB"]):
            cards.reset_counters()
            with dask.config.set({"dqr.memory.client": budget}):
                fit(name, X, y)
            assert min(counters().launches) > sum(counters().launches) / 5, (name, budget)


@pytest.mark.parametrize("budget", ["1 GiB", "4 MB"], ids=["threads", "shared passes"])
@pytest.mark.parametrize("name", ["search", "simex"])
@pytest.mark.parametrize("kind", ["array", "lazy", "host"])
def test_the_second_card(cupy, counters, kind, name, budget):
    X, y = regression(12_001, 3)
    on_first_card = cupy.asarray(y)
    with cupy.cuda.Device(1):
        given = X if kind == "host" else cupy.asarray(X)
        given = da.from_array(given, (3000, -1), name=False) if kind == "lazy" else given
    launched = counters().launches[0]
    with dask.config.set({"dqr.memory.client": budget, "num_workers": 3}):
        with cupy.cuda.Device(1) if kind == "host" else nullcontext():
            model = fit(name, given, on_first_card if kind == "array" else y, device="cuda")
        assert_alike(model, on_cpu(name, X, y))
    assert counters().launches[0] == launched
    assert counters().launches[1] > 0
    assert cupy.cuda.Device().id == 0


def test_a_search_stays_on_its_card_beside_a_cpu_cluster(cupy, client):
    X, y = regression(3001, 3)
    model = fit("search", cupy.asarray(X), cupy.asarray(y))
    assert not any(client.run(lambda: "cupy" in sys.modules).values())
    assert_alike(model, on_cpu("search", X, y))


@pytest.mark.parametrize("name", ["search", "shuffled search"])
def test_folds_are_chosen_on_the_card(cupy, cards, counters, name):
    X, y = map(cupy.asarray, regression(160_001, 12))
    with sized(cards, 8 * CARD), dask.config.set({"dqr.memory.client": "32 MB"}):
        cards.reset_counters()
        model = fit(name, X, y)
    # Row numbers would take 8 bytes a row in each pass, and a fold's copy most of X again.
    assert counters().bytes_up < 2 * len(y) * model.n_passes_
    assert counters().peak_bytes[0] < 1.4 * X.nbytes


@pytest.mark.parametrize("tracked", [False, True])
def test_the_free_part_of_an_rmm_pool_is_room(cupy, small_cards, large, tracked, kept, monkeypatch):
    """RMM's pools are not emulated. One of CuPy's, filled in advance, stands in for it."""
    stand_in = cupy.cuda.MemoryPool()
    stand_in.malloc(CARD * 7 // 8)
    resource = SimpleNamespace(pool_size=stand_in.total_bytes)
    if tracked:
        resource = SimpleNamespace(upstream_mr=resource, get_allocated_bytes=stand_in.used_bytes)
    rmm, allocators = ModuleType("rmm"), ModuleType("rmm.allocators.cupy")
    rmm.mr = SimpleNamespace(get_current_device_resource=lambda: resource)
    allocators.rmm_cupy_allocator = stand_in.malloc
    monkeypatch.setitem(sys.modules, "rmm", rmm)
    monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", allocators)
    X, y = (array[: len(array) // 8] for array in large)
    assert_alike(fit("plain", X, y, device="cuda"), on_cpu("plain", X, y))
    assert kept == [1]
    stand_in.free_all_blocks()
