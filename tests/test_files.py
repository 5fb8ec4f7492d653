"""Parquet given by its path, against the same rows in memory."""

import os

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone

import dqr
from dqr import QuantileRegression
from dqr.data import parquet
from dqr.data.files import find_files
from tests.helpers import peak_bytes, whatever_auto_says

TAU = 0.3137
MODELS = {
    "columns": QuantileRegression(TAU),
    "formula": QuantileRegression(TAU, formula="y ~ city * a + bs(b, df=4) + C(month)"),
    "text": QuantileRegression(TAU, formula="y ~ I(city < 'M') + C(city.str[-1]):a"),
    "errors": QuantileRegression(TAU, inference=dqr.Bootstrap(8), dither=0.5),
    "lasso": dqr.PenalizedQuantileRegression(TAU, alpha=0.01),
    "search": dqr.GridSearchCV(dqr.PenalizedQuantileRegression(TAU), {"alpha": [0.01, 1]}, cv=3),
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ENTRIES", 0)
    monkeypatch.setattr(parquet, "_FEWEST_BATCH_ROWS", 2500)
    monkeypatch.setattr(parquet, "_FEWEST_RUNS", 3)


@pytest.fixture(params=["one row group", "small row groups", "uneven files"])
def path(request, frame, tmp_path):
    if request.param == "uneven files":
        edges = [0, 0, 3, 900, 15_000, 15_001, len(frame)]
        for i in range(len(edges) - 1):
            frame[edges[i] : edges[i + 1]].to_parquet(tmp_path / f"{8 + i}.parquet", index=False)
        return str(tmp_path / "*.parquet")
    size = len(frame) if request.param == "one row group" else 700
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=size)
    return tmp_path / "rows.parquet"


def fit(model, data, **more):
    has_formula = getattr(model, "formula", None) is not None
    return clone(model).fit(data, None if has_formula else "y", **more)


@pytest.mark.parametrize("name", MODELS)
def test_the_fit_is_that_of_the_rows_in_memory(name, path, frame, out_of_core):
    model, expected = fit(MODELS[name], path), fit(MODELS[name], frame)
    assert model.term_names_ == expected.term_names_
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-9)
    y = None if name in ("formula", "text") else "y"
    assert model.score(path, y) == pytest.approx(expected.score(frame, y))
    pd.testing.assert_series_equal(model.predict(path).compute(), model.predict(frame))
    if name == "errors":
        np.testing.assert_allclose(model.stderr_, expected.stderr_, rtol=1e-6)


@whatever_auto_says
def test_clusters_and_weights_on_a_cluster(client, frame, tmp_path):
    frame = frame.assign(user=(frame.index % 500).map("u{}".format), firm=frame.index % 70)
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=9000)
    model = QuantileRegression(TAU, formula="y ~ a + city", inference="sandwich")
    more = {"sample_weight": "b", "groups": ["user", "firm"]}
    expected = fit(model, frame, **more)
    np.testing.assert_allclose(fit(model, path, **more).stderr_, expected.stderr_, rtol=1e-6)
    later = fit(model.set_params(inference=None), path, sample_weight="b")
    later.infer(path, method="sandwich", **more)
    np.testing.assert_allclose(later.stderr_, expected.stderr_, rtol=1e-6)
    pd.testing.assert_frame_equal(later.marginal_effects(path), later.marginal_effects(frame))


def test_y_may_be_in_memory(frame, tmp_path):
    frame.drop(columns="y").to_parquet(path := tmp_path / "X.parquet", row_group_size=5000)
    expected = QuantileRegression(TAU).fit(frame, "y").objective_
    assert QuantileRegression(TAU).fit(path, frame.y).objective_ == pytest.approx(expected)


def test_text_is_text_whatever_order_its_values_come_in(frame, tmp_path):
    frame = frame.sort_values("city", ascending=False, ignore_index=True)
    frame.loc[::7, "city"] = None
    frame.to_parquet(path := tmp_path / "rows.parquet")
    model = QuantileRegression(TAU, missing="drop").fit(path, "y")
    assert model.term_names_[2:4] == ["city[T.Oslo]", "city[T.Pune]"]
    assert model.n_dropped_ == frame.city.isna().sum()
    with pytest.raises(ValueError, match="'city' has missing values"):
        QuantileRegression().fit(path, "y")
    frame.assign(city=frame.month.astype(str)).to_parquet(path)
    with pytest.raises(ValueError, match="look like numbers"):
        QuantileRegression().fit(path, "y")


def test_folders_name_a_factor(frame, tmp_path):
    frame.to_parquet(tmp_path, partition_cols=["month"])
    expected = QuantileRegression(TAU, formula="y ~ a + C(month)").fit(frame).objective_
    model = QuantileRegression(TAU, formula="y ~ a + month").fit(tmp_path)
    assert model.objective_ == pytest.approx(expected)


def test_a_row_group_is_never_held_whole(tmp_path):
    values = np.random.default_rng(0).random((5, 600_000))
    pq.write_table(pa.table(dict(zip("abcdy", values, strict=True))), path := tmp_path / "a.pq")
    held = []

    def note(frame):
        held.append(pa.total_allocated_bytes() - before)
        return frame.y[:0].copy()

    before = pa.total_allocated_bytes()
    parquet.ParquetTable.of(find_files(path)).map_batches(note).compute(scheduler="sync")
    assert max(held) < 0.7 * values.nbytes  # a page and a dictionary for each column
    with dask.config.set({"dqr.memory.resident": 0, "dqr.memory.client": "4 MB"}):
        assert peak_bytes(lambda: QuantileRegression().fit(path, "y")) < values.nbytes / 2


def test_a_file_that_changes_is_refused(frame, tmp_path):
    frame.to_parquet(path := tmp_path / "rows.parquet")
    predictions = QuantileRegression().fit(path, "y").predict(path)
    os.utime(path, ns=(0, 0))
    with pytest.raises(ValueError, match=r"rows\.parquet: It was rewritten"):
        predictions.compute()


def test_bad_paths(frame, tmp_path):
    model = QuantileRegression()
    with pytest.raises(FileNotFoundError, match="no file or folder"):
        model.fit(tmp_path / "none.parquet", "y")
    frame[:0].to_parquet(tmp_path / "empty.parquet")
    with pytest.raises(ValueError, match="no rows"):
        model.fit(tmp_path / "empty.parquet", "y")
