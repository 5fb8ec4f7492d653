"""Lazy inputs that break other tools, with and without a cluster."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dqr import QuantileRegression
from tests.oracle import regression

TAU = 0.3137  # with no count of rows times it a whole number, the optimum is unique


@pytest.fixture(autouse=True, params=["threads", "cluster"])
def engine(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.fixture
def parquet(frame, tmp_path):
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def fit(*inputs, **options):
    return QuantileRegression(TAU, **options).fit(*inputs)


def assert_same(model, expected):
    assert model.converged_
    assert model.n_samples_ == expected.n_samples_
    np.testing.assert_allclose(model.params_, expected.params_, rtol=1e-8, atol=1e-10)


def from_pieces(*pieces):
    return dd.from_map(lambda i: pieces[i], range(len(pieces)), meta=pieces[-1][:0])


def test_filtered_frame(frame, parquet):
    model, expected = fit(parquet[parquet.a > 0], "y"), fit(frame[frame.a > 0], "y")
    assert_same(model, expected)
    assert model.term_names_ == ["Intercept", "a", "city[T.Oslo]", "city[T.Pune]", "b", "month"]
    assert list(model.feature_names_in_) == ["a", "city", "b", "month"]


def test_values_of_a_filtered_frame(frame, parquet):
    lazy, eager = parquet[parquet.a > 0], frame[frame.a > 0]
    expected = fit(eager[["a", "b"]], eager.y)
    assert_same(fit(lazy[["a", "b"]].values, lazy.y.values), expected)
    assert_same(fit(lazy[["a", "b"]], eager.y), expected)
    assert_same(fit(eager[["a", "b"]], lazy.y), expected)


@pytest.mark.parametrize("y", ["y", ["y"]], ids=["series", "one column"])
def test_columns_and_y_from_twelve_files(frame, parquet, y):
    columns = ["a", "b", "month"]
    model = fit(parquet[columns], parquet[y], parquet.b)
    assert_same(model, fit(frame[columns], frame.y, frame.b))


def test_chunked_by_column():
    X, y = regression(20_000, 5)
    assert_same(fit(da.from_array(X, (7000, 2)), da.from_array(y[:, None], (3000, 1))), fit(X, y))


def test_rows_pair_by_position():
    X, y = regression(100, 2)
    w = 1 + X[:, 0] ** 2
    lazy_X, lazy_w = da.from_array(X, (50, 2)), da.from_array(w, 25)
    assert_same(fit(lazy_X, da.from_array(y, ((51, 49),)), lazy_w), fit(X, y, w))
    with pytest.raises(ValueError, match="100 and 99"):
        fit(lazy_X, da.from_array(y[:99], 50))


def test_unrelated_frames_pair_by_position(frame):
    X, y = dd.from_pandas(frame[["a"]], npartitions=3), dd.from_pandas(frame.y, npartitions=5)
    assert_same(fit(X, y), fit(frame[["a"]], frame.y))
    with pytest.raises(ValueError, match="24000 and 23999"):
        fit(X, dd.from_pandas(frame.y[1:], npartitions=5))


@pytest.mark.parametrize("formula", [None, "y ~ a + flag + month*city + np.sqrt(b)"])
def test_empty_partitions_and_nullable_columns(frame, formula):
    plain = frame.assign(flag=frame.b > 1)
    nullable = plain.astype({"month": "Int64", "a": "Float64", "flag": "boolean"})
    lazy = from_pieces(nullable[:0], nullable[:0], nullable[:1], nullable[1:])
    y = None if formula else "y"
    assert_same(fit(lazy, y, formula=formula), fit(plain, y, formula=formula))
    with pytest.raises(ValueError, match="no rows"):
        fit(lazy[lazy.b < 0], y, formula=formula)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("formula", [None, "y ~ g + a", "y ~ a * g"])
def test_levels_are_coded_globally(frame, dtype, formula):
    pieces = [
        frame.loc[300 * i : 300 * i + 299, ["a", "y"]].assign(g=list(labels) * 150)
        for i, labels in enumerate(["ab", "cb", "dd"])
    ]
    whole, y = pd.concat(pieces), None if formula else "y"
    lazy = from_pieces(*pieces).astype({"g": dtype})
    model, expected = fit(lazy, y, formula=formula), fit(whole, y, formula=formula)
    assert_same(model, expected)
    assert "g[T.d]" in model.term_names_

    reordered = whole[["g", "y", "a"]][-10:]
    np.testing.assert_allclose(model.predict(reordered), expected.predict(whole)[-10:])
    with pytest.raises(ValueError, match="'g' has the level 'e'"):
        model.predict(dd.from_pandas(reordered.assign(g="e"))).compute()


def test_numbers_as_categories_that_differ_by_partition(frame):
    lazy = dd.from_pandas(frame.sort_values("month", ignore_index=True), npartitions=3)
    model = fit(lazy.astype({"month": "category"}), formula="y ~ a * month")
    assert_same(model, fit(frame, formula="y ~ a * C(month)"))


@pytest.mark.parametrize("column", ["a", "y", "b", "city"])
def test_a_bad_value_in_the_last_partition(frame, column):
    def spoilt(value):
        table = frame.copy()
        table.loc[len(table) - 1, column] = value
        return dd.from_pandas(table, npartitions=4)

    with pytest.raises(ValueError, match=f"'{column}'.* missing"):
        fit(spoilt(np.nan), "y", "b")
    if column != "city":
        with pytest.raises(ValueError, match=f"'{column}'.* infinity"):
            fit(spoilt(np.inf), "y", "b", missing="drop")
    model = fit(spoilt(np.nan), "y", "b", missing="drop")
    assert_same(model, fit(frame[:-1], "y", "b"))
    assert model.n_dropped_ == 1


@pytest.mark.parametrize("formula", [None, "y ~ a + text"])
@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("{},5", "'text' is text, but .* numbers, such as '.*,5'"),
        ("id{}", "'text' has another level in almost every row"),
    ],
)
def test_text_that_is_no_factor(frame, formula, label, message):
    ids = frame.index % 7 if "," in label else frame.index
    lazy = dd.from_pandas(frame.assign(text=ids.map(label.format)), npartitions=3)
    with pytest.raises(ValueError, match=message):
        fit(lazy, None if formula else "y", formula=formula)


def test_rows_that_change_between_passes(frame, out_of_core):
    lazy = dd.from_pandas(frame[["a", "y"]], npartitions=3)
    fickle = lazy.map_partitions(lambda part: part.sample(frac=0.9), meta=lazy._meta)
    with pytest.raises(ValueError, match="rows changed between two passes"):
        fit(fickle, "y")


def test_a_file_rewritten_with_one_new_value(frame, tmp_path, out_of_core):
    path = tmp_path / "rows.parquet"
    frame[["a", "y"]].to_parquet(path)

    def read_then_rewrite(path):
        table = pd.read_parquet(path)
        table.assign(a=table.a.mask(table.index == 5, 2.0)).to_parquet(path)
        return table

    with pytest.raises(ValueError, match="rows changed between two passes"):
        fit(dd.from_map(read_then_rewrite, [path], meta=frame[["a", "y"]][:0]), "y")


def test_rows_that_only_change_order(frame, out_of_core):
    lazy = dd.from_pandas(frame, npartitions=3)
    fickle = lazy.map_partitions(lambda part: part.sample(frac=1), meta=lazy._meta)
    assert_same(fit(fickle, "y"), fit(frame, "y"))


def test_after_a_shuffle(frame, parquet, out_of_core):
    assert_same(fit(parquet.shuffle("month"), "y"), fit(frame, "y"))


def test_persisted_input(frame, parquet):
    assert_same(fit(parquet.persist(), "y"), fit(frame, "y"))
    X, y = regression(20_000, 3)
    assert_same(
        fit(*dask.persist(da.from_array(X, (3000, -1)) * 1, da.from_array(y) * 1)), fit(X, y)
    )


def test_sparse_chunks():
    X, y = regression(20_000, 3)
    X[X < 1] = 0
    lazy = da.from_array(X, (3000, -1)).map_blocks(scipy.sparse.csr_array)
    model = fit(lazy, y)
    assert_same(model, fit(X, y))
    np.testing.assert_allclose(model.predict(lazy).compute(), model.predict(X))


@pytest.mark.parametrize(("resident", "rereads"), [("1 GB", 0), ("600 kB", "some"), (0, 8)])
def test_blocks_that_fit_are_read_once(frame, tmp_path, resident, rereads):
    table = frame[["a", "b", "month", "y"]]

    def read(i):
        with open(tmp_path / str(i), "a") as log:
            log.write(".")
        return table[3000 * i : 3000 * (i + 1)].copy()

    with dask.config.set({"dqr.memory.resident": resident}):
        model = fit(dd.from_map(read, range(8), meta=table[:0]), "y")
    reads = [len(log.read_text()) for log in tmp_path.iterdir()]
    assert_same(model, fit(table, "y"))
    assert max(reads) == (model.n_passes_ if rereads else 1)
    assert sum(count > 1 for count in reads) in (range(1, 8) if rereads == "some" else [rereads])


def test_irls(parquet, frame):
    model = fit(parquet, "y", solver="irls")
    assert model.converged_
    assert model.objective_ == pytest.approx(fit(frame, "y").objective_, rel=1e-6)


def test_predictions_are_lazy(frame, parquet):
    model = QuantileRegression([0.9, 0.1]).fit(parquet, "y")
    lazy = model.predict(parquet)
    assert isinstance(lazy, dd.DataFrame)
    pd.testing.assert_frame_equal(lazy.compute(), model.predict(frame), check_index_type=False)
    assert model.score(parquet, "y") == pytest.approx(-model.objective_.mean())

    X, y = regression(100, 3)
    for quantile in (0.5, [0.1, 0.9]):
        model = QuantileRegression(quantile).fit(X, y)
        lazy = model.predict(da.from_array(X, (30, 2)))
        assert lazy.shape == model.predict(X).shape
        np.testing.assert_allclose(lazy.compute(), model.predict(X))


def test_a_pickled_model_predicts_in_a_bare_process(frame, parquet):
    model = fit(parquet, formula="y ~ bs(a, df=4) + city * scale(b) + C(month)")
    code = (
        "import pickle, sys; model, rows = pickle.load(sys.stdin.buffer); "
        "pickle.dump(model.predict(rows), sys.stdout.buffer)"
    )
    sent = pickle.dumps((model, frame[:20]))
    assert len(pickle.dumps(model)) < 20_000
    result = subprocess.run(
        [sys.executable, "-c", code], input=sent, capture_output=True, check=True
    )
    pd.testing.assert_series_equal(pickle.loads(result.stdout), model.predict(frame[:20]))
