"""Rows that cannot be shown to pair rightly are not paired."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dqr import QuantileRegression
from dqr.data.pairing import RowLabels


@pytest.fixture(params=["threads", "cluster"])
def engine(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=3000), "k": rng.integers(0, 50, 3000)})
    return rows.assign(y=2 * rows.x + rng.normal(size=3000), w=rng.uniform(1, 2, 3000))


def slope(*inputs):
    return QuantileRegression(0.3137).fit(*inputs).coef_[0]


def keys(npartitions):
    return dd.from_pandas(pd.DataFrame({"k": range(50), "z": 1}), npartitions=npartitions)


REORDERINGS = {
    "sort": lambda lazy: lazy.sort_values("k"),
    "set_index": lambda lazy: lazy.set_index("k"),
    "shuffle": lambda lazy: lazy.shuffle("k"),
    "task shuffle": lambda lazy: lazy.shuffle("k", shuffle_method="tasks"),
    "hash join": lambda lazy: lazy.merge(keys(2), on="k", broadcast=False),
    "broadcast join": lambda lazy: lazy.merge(keys(2), on="k", broadcast=True),
}


@pytest.mark.parametrize("reorder", REORDERINGS.values(), ids=REORDERINGS)
def test_columns_of_a_shuffled_frame(rows, reorder, engine):
    lazy, expected = reorder(dd.from_pandas(rows, npartitions=4)), slope(rows[["x"]], rows.y)
    X, y = lazy[["x"]], lazy.y
    for inputs in [
        (X.to_dask_array(lengths=True), y.to_dask_array(lengths=True)),
        (X, y.values),
        (X, y.compute()),
        (X.compute(), y),
        (X, y, rows.w.to_numpy()),
    ]:
        with pytest.raises(ValueError, match=r"cannot be paired.*Pass the frame"):
            slope(*inputs)

    # These share one shuffle, and so one order.
    both, kept = lazy[["x", "y"]].to_dask_array(), lazy.persist()
    for inputs in [(X, y), (both[:, :1], both[:, 1]), (kept[["x"]].values, kept.y.values)]:
        assert slope(*inputs) == pytest.approx(expected)


def test_scoring_pairs_by_the_same_rule(rows):
    model = QuantileRegression().fit(rows[["x"]], rows.y)
    lazy = dd.from_pandas(rows, npartitions=4).sort_values("k")
    with pytest.raises(ValueError, match="cannot be paired"):
        model.score(lazy[["x"]].values, lazy.y.values)
    with pytest.raises(ValueError, match="same index labels"):
        model.score(rows[["x"]], rows.y[::-1])


def test_a_function_that_orders_rows_at_random(rows, engine):
    lazy = dd.from_pandas(rows, npartitions=4).map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(ValueError, match="cannot be paired"):
        slope(lazy[["x"]].values, lazy.y.values)
    assert slope(lazy[["x"]], lazy.y) == pytest.approx(slope(rows[["x"]], rows.y))


def test_arrays_that_share_random_work_or_a_permutation(rows):
    X = da.zeros((3000, 1), chunks=1000).map_blocks(lambda part: np.random.rand(*part.shape))
    assert slope(X + 1, 2 * X[:, 0]) == pytest.approx(2)
    order = np.random.default_rng(0).permutation(len(rows))
    X, y = da.from_array(rows[["x"]].to_numpy(), 700), da.from_array(rows.y.to_numpy(), 900)
    assert slope(X[order], y[order]) == pytest.approx(slope(rows[["x"]], rows.y))


def lazily(values, npartitions):
    return dd.from_pandas(values, npartitions=npartitions, sort=False) if npartitions else values


@pytest.mark.parametrize("partitions", [(0, 0), (3, 0), (0, 3), (3, 5)])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3000),
        pd.Index([f"row {i}" for i in range(3000)]),
        pd.date_range("2024-01-01", periods=3000, freq="h"),
        pd.Index(np.arange(3000) // 3),
    ],
    ids=["range", "text", "times", "repeated"],
)
def test_the_same_labels_in_another_order(rows, index, partitions):
    rows = rows.set_axis(index)
    X = lazily(rows[["x"]], partitions[0])
    y, w = (lazily(rows.sort_values("k")[name], partitions[1]) for name in "yw")
    with pytest.raises(ValueError, match=r"X and y have the same.*align.*pass arrays"):
        slope(X, y)
    with pytest.raises(ValueError, match="y and sample_weight have the same"):
        slope(rows[["x"]].to_numpy(), lazily(rows.y, partitions[0]), w)
    assert slope(X, lazily(rows.y, partitions[1])) == pytest.approx(slope(rows[["x"]], rows.y))


def test_partitions_of_one_frame_that_are_sorted_apart(rows):
    lazy = dd.from_pandas(rows, npartitions=3)
    with pytest.raises(ValueError, match="same index labels"):
        slope(lazy[["x"]].map_partitions(lambda part: part.sort_values("x")), lazy.y)


def test_groups_and_two_levels_of_labels(rows):
    rows = rows.set_index(["k", rows.index], drop=False)
    with pytest.raises(ValueError, match="X and groups"):
        QuantileRegression(inference="sandwich").fit(rows[["x"]], rows.y, groups=rows.k[::-1])


@pytest.mark.parametrize("npartitions", [0, 3])
def test_unrelated_labels_pair_by_position(rows, npartitions):
    expected = slope(rows[["x"]], rows.y)
    for index in (rows.index + 1, rows.index[::-1] + 5000, rows.index.astype(str) + "a"):
        y = lazily(rows.y.set_axis(index), npartitions)
        assert slope(rows[["x"]], y) == pytest.approx(expected)


def test_fingerprints_do_not_depend_on_the_partitions(rows):
    whole = RowLabels.of(rows)
    assert RowLabels.of(rows[:7]) + RowLabels.of(rows[:0]) + RowLabels.of(rows[7:]) == whole
    assert RowLabels.of(rows[7:]) + RowLabels.of(rows[:7]) != whole


def test_indexes_that_lost_different_rows(rows):
    with pytest.raises(ValueError, match="only some are in one place"):
        slope(rows[["x"]].drop(3), rows.y.drop(900))
    kept = rows.drop(3)
    assert slope(kept[["x"]].reset_index(drop=True), kept.y) == slope(kept[["x"]], kept.y)
    assert abs(slope(kept[["x"]][:-1], kept.y[1:])) < 0.2  # a lag
