"""The parts of the solver core, each on its own."""

import numpy as np
import pytest
import scipy.sparse

from dqr.blocks.block import Block, join_blocks
from dqr.blocks.checksum import with_checksum
from dqr.blocks.matrix import Matrix
from dqr.data.source import Handling, Inputs
from dqr.data.training import Specification, training_data
from dqr.engine.dataset import MemoryDataset
from dqr.engine.devices import CPU
from dqr.engine.waves import waves
from dqr.losses import check_loss
from dqr.passes.retained import Retained, Rows
from dqr.penalties.penalty import Penalty
from dqr.solvers import in_memory, vertex_descent
from dqr.solvers.batch import run_batch
from dqr.solvers.interior_point import preprocessing
from dqr.solvers.interior_point.path import Program
from dqr.solvers.problem import Solution
from dqr.solvers.quantiles import weighted_quantile
from dqr.solvers.reduction import Subproblem, sums_by_side
from tests.oracle import mean_loss, optimal_loss, penalised_optimum, regression

X, Y = regression(400, 3)
DESIGN = np.column_stack([np.ones(len(Y)), X])
TAU = 0.7


@pytest.mark.parametrize("width", [0.2, 1.0, 100.0])
def test_pseudo_rows_bound_the_loss_and_are_exact_if_no_row_changes_sides(width):
    residuals, w = Y - DESIGN.sum(axis=1), np.ones(len(Y))
    near, below = np.abs(residuals) < width, residuals < 0
    far = sums_by_side(DESIGN, residuals, below, ~near)
    subproblem = Subproblem(DESIGN[near], residuals[near], w[near], below[near], *far)
    for size in (1e-3, 0.1, 3.0):
        step = size * np.array([1.0, -1, 0.5, 0.2])
        after = residuals - DESIGN @ step
        true_gain = len(Y) * (mean_loss(residuals, TAU) - mean_loss(after, TAU))
        gain = subproblem.gain(step, (TAU - below) @ DESIGN)
        if ((after < 0) != below)[~near].any():
            assert gain > true_gain - 1e-10
        else:
            assert gain == pytest.approx(true_gain)


def test_a_solution_takes_no_worse_point_and_keeps_its_bound():
    solution = Solution(np.zeros(1), objective=10.0, gap=3.0)
    assert not solution.offer(np.ones(1), 11.0)
    assert not solution.offer(np.ones(1), np.nan)
    assert solution.offer(np.full(1, 2.0), 8.0)
    assert (solution.params[0], solution.objective) == (2.0, 8.0)
    assert solution.gap == pytest.approx(1.0)


@pytest.mark.parametrize("by_interior_point", [False, True])
def test_rows_in_memory_give_a_vertex_and_a_feasible_dual(by_interior_point, monkeypatch):
    if by_interior_point:  # as if vertex descent had given up
        monkeypatch.setattr(vertex_descent, "descend", lambda *_: (None, Y, 0 * Y, []))
    optimum = in_memory.minimise(np.ascontiguousarray(DESIGN.T), Y, TAU, 0.0)
    residuals = Y - DESIGN @ optimum.x
    assert mean_loss(residuals, TAU) == pytest.approx(optimal_loss(X, Y, TAU), rel=1e-12)
    np.testing.assert_allclose(residuals[optimum.fitted], np.zeros(4), atol=1e-12)
    np.testing.assert_allclose(optimum.dual @ DESIGN, 0, atol=1e-8)
    assert TAU - 1 - 1e-12 <= optimum.dual.min() < optimum.dual.max() <= TAU + 1e-12


@pytest.mark.parametrize("seed", range(12))
def test_vertex_descent_ends_on_ties_and_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    n, tau = [6, 60, 1500][seed % 3], [0.5, 0.02, 0.7, 0.99][seed % 4]
    X = np.c_[np.eye(4)[np.arange(n) % 4, 1:], rng.integers(3, size=n) + 3 * (np.arange(n) == 0)]
    y = rng.poisson(1 + X[:, 3]) * 1.0
    Z = np.ascontiguousarray(np.linalg.qr(np.c_[np.ones(n), X])[0].T)
    x, _, dual, fitted = vertex_descent.descend(Z, y, tau, 1e-9)
    assert len(fitted) == 5
    assert mean_loss(y - x @ Z, tau) == pytest.approx(optimal_loss(X, y, tau), abs=1e-12)
    assert dual @ y / n == pytest.approx(mean_loss(y - x @ Z, tau), abs=1e-12)
    np.testing.assert_allclose(Z @ dual, 0, atol=1e-10)


@pytest.mark.parametrize("system", [np.ascontiguousarray, scipy.sparse.csc_array])
@pytest.mark.parametrize(
    ("l1", "l2", "groups"),
    [(0.1, 0.0, None), (0.0, 0.5, None), (0.1, 0.5, None), (0.1, 0.0, np.array([0, 1, 1, 2]))],
)
def test_every_term_with_every_system(l1, l2, groups, system):
    rates = len(Y) * np.array([0.0, 1, 1, 1])
    sizes = 1 if groups is None else np.sqrt(np.bincount(groups)[groups])
    penalty = Penalty(np.ones(4), l1 * rates * sizes, l2 * rates, groups)
    program = Program(system(DESIGN.T), Y, TAU, np.zeros(4), penalty)
    x, _, gap, _ = preprocessing.solve(program, lambda _: 1e-7, 0.0)
    least = penalised_optimum(X, Y, TAU, l1, l2, None if groups is None else groups[1:])
    assert mean_loss(Y - DESIGN @ x, TAU) + penalty.value(x) / len(Y) == pytest.approx(least, 1e-9)
    assert gap <= 1e-7


class Power(int):
    @staticmethod
    def answer(block, requests):
        return tuple((block.y**power).sum() for power in requests)


def test_solvers_at_different_stages_share_passes():
    def solver(powers, answers):
        for power in powers:
            answers.append((yield Power(power)))

    data, short, long = MemoryDataset([Block(Matrix.of(X, True), Y)]), [], []
    solvers = [solver([2], short), solver([1, 2, 3, 4], long)]
    run_batch(data, [(steps, Solution(np.zeros(1))) for steps in solvers], max_iter=3)
    assert short + long == pytest.approx([(Y**power).sum() for power in (2, 1, 2, 3)])
    assert data.n_passes == 3


@pytest.mark.parametrize(("most", "sizes"), [(0.2, [1] * 7), (3, [2, 2, 3]), (np.inf, [7])])
def test_waves_are_even_and_keep_the_order(most, sizes):
    cut = waves(list(range(7)), most)
    assert sorted(map(len, cut)) == sizes
    assert [job for wave in cut for job in wave] == list(range(7))


def test_retained_rows_lower_their_limit_to_stay_within_capacity():
    keys = np.random.default_rng(0).random(len(Y))
    halves = [Rows(X[k::2], Y[k::2], Y[k::2], keys[k::2], {}) for k in (0, 1)]
    retained = Retained(halves[:1], 1.0, 50) + Retained(halves[1:], 1.0, 50)
    assert sorted(retained.drain().key) == sorted(keys)[:50] == sorted(keys[keys < retained.limit])


def test_a_weighted_quantile_is_that_of_the_repeated_values():
    counts, levels = np.arange(len(Y)) % 4, [0.01, 0.333, 0.9, 1.0]
    expected = np.quantile(np.repeat(Y, counts), levels, method="inverted_cdf")
    np.testing.assert_array_equal(weighted_quantile(Y, counts * 1.0, levels), expected)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_new_vector_follows_its_rows_from_the_input_to_tiles(is_lazy):
    import dask.array as da

    given = da.from_array(X, (150, -1)) if is_lazy else X
    inputs = Inputs.of(given, y=Y, sample_weight=np.arange(len(Y)) % 3, offset=2 * Y)
    with training_data(inputs, Specification(None, True, 10, None), Handling(False, CPU)) as (
        data,
        *_,
    ):
        block = join_blocks(data.reduce(lambda block: [block]))
    assert block.n_rows == 266
    for _, tile in block.take(np.arange(0, 266, 5)).tiles():
        np.testing.assert_array_equal(tile.vectors["offset"], 2 * tile.y)
    changed = block.with_vectors(offset=block.y)
    assert with_checksum(changed).checksum != with_checksum(block).checksum


def test_a_block_can_hold_a_response_for_each_fit():
    responses, params = np.array([Y, -Y]), np.array([[1.0, 1, 1, 1], [0, -1, 2, 0]])
    block = Block(Matrix.of(X, True), responses).take(np.arange(5, 50))
    expected = (responses - params @ DESIGN.T)[:, 5:50]
    np.testing.assert_allclose(block.residuals(params), expected)


def test_a_vertex_that_misses_its_rows_is_not_certified(monkeypatch):
    X, y = regression(500, 3)
    Z, pivot = np.array([np.ones(500), *X.T]), vertex_descent._pivot
    least = check_loss(y - in_memory.minimise(Z, y, 0.5, 0.0).x @ Z, 0.5).sum()

    def spoiling(*arguments):
        has_ended = pivot(*arguments)
        edges, _, x = arguments[-3:]
        x += 1e-3
        edges *= 0.5
        return has_ended

    monkeypatch.setattr(vertex_descent, "_pivot", spoiling)
    optimum = in_memory.minimise(Z, y, 0.5, 0.0)
    assert check_loss(y - optimum.x @ Z, 0.5).sum() - optimum.gap <= least * (1 + 1e-12)
