"""The fused sweeps of each device, against the same sums from array operations."""

import numpy as np
import pytest

from dqr.arrays import download
from dqr.blocks.block import Block
from dqr.blocks.forms import Codes, Dense
from dqr.blocks.matrix import Matrix
from dqr.passes import fused
from dqr.passes.first_pass import FirstPass
from dqr.passes.leverage import Leverage
from dqr.passes.moments import column_moments
from dqr.passes.scan import ActiveRows, scan

N_ROWS = 5003
LAYOUTS = {
    "by rows": lambda X, a, b: [Dense(X)],
    "by columns": lambda X, a, b: [Dense(X.T.copy().T)],
    "part of a frame": lambda X, a, b: [Dense(X.repeat(2, axis=0).T.copy().T[N_ROWS:])],
    "some columns": lambda X, a, b: [Dense(X[:, 2:9])],
    "one column": lambda X, a, b: [Dense(X[:, 3:4])],
    "every other entry": lambda X, a, b: [Dense(X[::-1, ::2])],
    "float32": lambda X, a, b: [Dense(X.astype(np.float32) * 1e25)],
    "integers": lambda X, a, b: [Dense(X.astype(np.int16))],
    "wide": lambda X, a, b: [Dense(X.repeat(3, axis=1))],
    "factors": lambda X, a, b: [a, b],
    "mixed": lambda X, a, b: [Dense(X[:, :2]), a, Dense(X[:, 5:].astype(np.float32)), b],
}


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def xp(request):
    return np if request.param == "cpu" else request.getfixturevalue("cupy")


@pytest.fixture(params=[True, False], ids=["intercept", "weights"])
def block(request, layout, xp):
    rng = np.random.default_rng(0)
    X, y, w = 9 * rng.normal(1, size=(N_ROWS, 19)), rng.normal(size=N_ROWS), rng.random(N_ROWS)
    a = Codes(xp.asarray(rng.integers(5, size=N_ROWS, dtype=np.int8)), 5, request.param)
    b = Codes(xp.asarray(rng.integers(9, size=N_ROWS)), 9, True)
    matrix = Matrix(tuple(LAYOUTS[layout](xp.asarray(X), a, b)), N_ROWS, request.param)
    block = Block.of(matrix, xp.asarray(y), sample_weight=None if request.param else xp.asarray(w))
    assert fused.serves(block.X, block.y)
    return block._replace(first_row=2**33 - 99)


def both_ways(function, monkeypatch):
    found = function()
    monkeypatch.setattr(fused, "serves", lambda *_: False)
    return found, function()


def assert_close(found, expected):
    for each, other in zip(found, expected, strict=True):
        each, other = (download(v) if np.ndim(v) else v for v in (each, other))
        np.testing.assert_allclose(each, other, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_first_pass(block, monkeypatch):
    leverage = Leverage.of(column_moments(block), block.X.intercept)
    first = FirstPass([], capacity=N_ROWS, seed=7)

    def results():
        amended, (totals, drawn) = first.by_guess(block, leverage, 0.05)
        X, y, w, key, vectors = drawn.drain()
        assert 100 < len(y) < 400
        attached = leverage.attach(block).leverage
        return *totals.moments, amended.leverage, attached, X, y, w, key, vectors["chance"]

    assert_close(*both_ways(results, monkeypatch))


@pytest.mark.parametrize("widths", [[0.1], [0.0, 0.1, np.inf, 1.0, 0.3]], ids=["one", "five"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_scan(block, widths, monkeypatch):
    moments = column_moments(block)
    block = Leverage.of(moments, block.X.intercept).attach(block)
    centres = np.random.default_rng(1).normal(size=(len(widths), block.X.n_columns))
    centres *= 0.2 * np.sqrt(moments.weight / moments.squares)
    requests = [ActiveRows(*each, N_ROWS) for each in zip(centres, widths, strict=True)]

    def results():
        sides, near = scan(block, requests)
        return [field for each in (*sides, *near) for field in each]

    assert_close(*both_ways(results, monkeypatch))


@pytest.mark.parametrize("layout", ["by rows", "mixed"])
def test_tiles_change_nothing(block, monkeypatch):
    coefficients = np.full((2, block.X.n_columns), 1e-4)
    whole = fused.survey(block, coefficients, 1.0, 0.1)
    monkeypatch.setattr(fused._loop(block.y), "tile_rows", lambda *_: 777)
    in_tiles = fused.survey(block, coefficients, 1.0, 0.1)
    assert_close([*in_tiles[:4], *in_tiles.drawn], [*whole[:4], *whole.drawn])


@pytest.mark.gpu
def test_a_wrong_kernel_is_not_used(cupy, monkeypatch):
    gpu = fused._loop(y := cupy.ones(9))
    sweep = gpu.sweep
    monkeypatch.setattr(gpu, "sweep", lambda *job: (s := sweep(*job))._replace(sums=s.sums + 1))
    monkeypatch.setattr(fused, "_works_on", fused._works_on.__wrapped__)
    with pytest.warns(RuntimeWarning, match="wrong sums"):
        assert column_moments(Block(Matrix.of(y[:, None], True), y)).sums.tolist() == [9, 9]
