"""What dqr takes from Dask and formulaic beyond their documented interfaces still holds."""

import ast
import re
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest
from distributed import worker_client
from formulaic.transforms import TRANSFORMS, encode_contrasts

from dqr.data.formula import formulaic_internals as from_formulaic
from dqr.engine import dask_internals as from_dask

SOURCE = Path(__file__).parents[1] / "dqr"
PRIVATE = {
    "dask_internals.py": r"\._meta|dask_expr|are_co_aligned|\._callback|_instances|thread_state",
    "formulaic_internals.py": r"formulaic\.(materializers|parser\.algos|utils\.c(ast|ode))"
    r"|__formulaic|__wrapped__|\.structure|scoped_terms|norms2",
}


@pytest.mark.parametrize("home", PRIVATE)
def test_they_are_used_in_one_module_each(home):
    users = [
        path.name for path in SOURCE.rglob("*.py") if re.search(PRIVATE[home], path.read_text())
    ]
    assert users == [home]


@pytest.fixture
def lazy(frame):
    return dd.from_pandas(frame, npartitions=4)


def test_dasks_examples(lazy):
    assert from_dask.meta_of(lazy).shape == (0, 5)
    assert from_dask.meta_of(da.ones((9, 2), dtype="f4")).dtype == "f4"
    assert isinstance(from_dask.example_of(lazy).city.iloc[0], str)


def test_dask_knows_the_columns_of_one_frame(lazy, frame):
    assert from_dask.share_rows(lazy[["a"]].assign(c=1), 2 * lazy.y)
    assert not from_dask.share_rows(lazy[["a"]], lazy.shuffle("month").y)
    assert not from_dask.share_rows(lazy[["a"]], dd.from_pandas(frame.y, npartitions=5))


def test_dask_shows_which_arrays_were_frames(lazy):
    changed = lazy.map_partitions(lambda part: part).assign(c=1).dropna()[["a", "c"]].abs()
    for each in (lazy, lazy.y, lazy.y.values, 2 * changed.to_dask_array(lengths=True)[:, 0]):
        assert from_dask.stems_from_frame(each)
    assert not any(map(from_dask.stems_from_frame, (da.ones(9) + 1, np.ones(9), pd.Series([1]))))


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_dasks_shuffles_are_recognised(lazy, client, method):
    small = dd.from_pandas(pd.DataFrame({"month": range(9)}), npartitions=2)
    for shuffled in (
        lazy.shuffle("month", shuffle_method=method),
        lazy.merge(small, on="month", shuffle_method=method, broadcast=False),
        lazy.merge(small, on="month", shuffle_method="tasks", broadcast=True),
    ):
        assert from_dask.shuffle_tasks(shuffled.y.values.dask)
        assert from_dask.shuffle_tasks(dict(shuffled.to_delayed()[0].dask))
    permuted = da.ones(99, chunks=9)[np.arange(99)[::-1] * 7 % 99].rechunk(11, method="p2p")
    for ordered in (lazy.repartition(npartitions=2).y.values, permuted):
        assert not from_dask.shuffle_tasks(ordered.dask)


def in_a_task():
    before = from_dask.holds_a_workers_thread()
    with worker_client():
        return before, from_dask.holds_a_workers_thread(), from_dask.current_worker().address


def test_dask_shows_where_code_runs(client):
    assert not from_dask.holds_a_workers_thread()
    holds, holds_after_seceding, address = client.submit(in_a_task).result()
    assert (holds, holds_after_seceding) == (True, False)
    assert address in client.nthreads()


def test_formulaics_parser():
    assert from_formulaic.python_tokens("y ~ a + log(b):{c + 1}") == ["log(b)", "c + 1"]
    assert list(map(str, from_formulaic.parse_formula("y ~ .", ["a", "y"]).rhs)) == ["1", "a"]
    powers = [each for each in from_formulaic.operations("y ~ (a + b)^2", []) if each.symbol == "^"]
    assert powers == [("^", ["a", "b"], [], True, ("(a + b)", "2"))]
    tree, aliases = from_formulaic.parse_python("scale(`a b`,ddof = 0)")
    assert (from_formulaic.state_key(tree), aliases) == ("scale(a_b, ddof=0)", {"a_b": "a b"})
    assert isinstance(tree, ast.Call)


def test_formulaics_products():
    terms = list(formulaic.Formula("1 + g + 2:x:h"))
    assert from_formulaic.products_of(terms, {"g": True, "h": True, "x": False}) == [
        [(1, {})],
        [(1, {"g": True})],
        [(2, {"x": False, "h": False})],
    ]


def test_formulaics_results():
    x, learnt = np.arange(9.0), {}
    spline = TRANSFORMS["bs"](x, df=4, degree=2, include_intercept=True, _state=learnt)
    assert from_formulaic.spline_range(learnt) == (0, 8, [0, 0, 0, 4, 8, 8, 8])
    assert list(from_formulaic.named_columns("s", spline)) == ["s[0]", "s[1]", "s[2]", "s[3]"]
    bare = from_formulaic.unwrapped(spline)
    assert type(bare) is dict
    assert from_formulaic.spans_intercept(from_formulaic.rewrapped(bare, spline))
    coded = encode_contrasts(pd.Series(["a", "b"]), reduced_rank=True, output="sparse")
    assert from_formulaic.contrast_names("g", coded) == ["g[T.b]"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("scale", {}), ("scale", {"center": 2.0}), ("center", {}), ("poly", {"degree": 1})],
)
def test_formulaics_state(name, options):
    sample, learnt = np.array([1.0, 2.0, 6.0]), {}
    x = np.tile(sample, 4) + (name != "poly") * np.arange(12)
    TRANSFORMS[name](sample, _state=learnt, **options)
    from_formulaic.put_exact_moments(learnt, len(x), x.mean(), x.var() * len(x))
    found, expected = (TRANSFORMS[name](x, _state=state, **options) for state in (learnt, {}))
    np.testing.assert_allclose(found, expected)


def test_the_buffer_of_a_shuffle_can_be_limited(client):
    def room(dask_worker):
        return dask_worker.plugins["shuffle"].memory_limiter_comms.available

    before = client.run(room)
    client.run(from_dask.limit_shuffle_buffer, 1000)
    assert set(client.run(room).values()) == {1000}
    client.run(from_dask.limit_shuffle_buffer, None)
    assert client.run(room) == before
