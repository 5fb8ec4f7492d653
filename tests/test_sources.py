"""Wherever the data lies, the result is the frame's."""

import gc
import re

import dask
import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest
import xarray as xr
from moto.server import ThreadedMotoServer
from sklearn.model_selection import KFold, cross_val_score

import dqr
from dqr import QuantileRegression
from dqr.cli import main
from tests.helpers import peak_bytes

FORMULA = "y ~ a + np.log(b) + city + C(month)"


def sources(frame, folder):
    frame.to_parquet(parquet := str(folder / "rows.parquet"), row_group_size=5000)
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_csv(folder / "german.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    return {
        "csv": folder / "rows.csv",
        "csv with options": dqr.Csv(folder / "german.csv", decimal=",", encoding="utf-16"),
        "file URL": f"file://{parquet}",
        "lazy Polars": pl.scan_parquet(parquet).filter(pl.col("b") > 0),
        "DuckDB": duckdb.connect().sql(f"SELECT *, [1] AS unused FROM '{parquet}'"),
        "Arrow dataset": ds.dataset(parquet).filter(ds.field("b") > 0),
        "xarray": xr.Dataset.from_dataframe(frame),
        "dict": frame.to_dict("list"),
        "records": frame.to_dict("records"),
    }


def assert_like_the_frame(source, frame):
    model, expected = (
        QuantileRegression([0.2, 0.9], formula=FORMULA).fit(each) for each in (source, frame)
    )
    assert model.term_names_ == expected.term_names_
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-10)
    assert model.score(source) == pytest.approx(expected.score(frame), rel=1e-10)
    predicted = model.predict(source)
    gc.collect()  # a lazy result must keep its temporary files
    assert np.allclose(np.asarray(predicted), model.predict(frame))


def test_each_source(frame, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(scratch)}):
        for source in sources(frame[:3000], tmp_path).values():
            assert_like_the_frame(source, frame[:3000])
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("kind", ["csv", "lazy Polars"])
def test_on_a_cluster_with_named_columns(kind, frame, tmp_path, client):
    source = sources(frame, tmp_path)[kind]
    assert_like_the_frame(source, frame)
    ours, expected = (
        dqr.ByGroup(QuantileRegression(formula="y ~ a"), "city").fit(each, sample_weight="b")
        for each in (source, frame)
    )
    assert np.allclose(ours.estimates_, expected.estimates_)
    assert np.allclose(ours.predict(source).compute(), expected.predict(frame))


def test_a_csv_keeps_labels_and_names_its_options(tmp_path):
    (path := tmp_path / "rows.csv").write_text("zip;y\n007;1,5\n7;2,5\n007;1,5\n")
    model = QuantileRegression(formula="y ~ C(zip)")
    with pytest.raises(ValueError, match=r"'y' looks like numbers.*dqr.Csv\(path, decimal"):
        model.fit(path)
    assert model.fit(dqr.Csv(path, decimal=",")).params_ == pytest.approx([1.5, 1])


def test_a_dict_is_one_row(frame):
    model = QuantileRegression(formula=FORMULA).fit(frame)
    assert model.predict(frame.iloc[7].to_dict()).item() == pytest.approx(model.predict(frame)[7])
    with pytest.raises(ValueError, match=r"to_frame.*to_dict"):
        model.predict(frame.iloc[7])


@pytest.mark.parametrize("X", [3.5, object(), {1, 2}, iter([[1.0]])])
def test_anything_else_is_told_what_would_do(X):
    with pytest.raises(TypeError, match=r"Parquet or CSV.*DuckDB.*dict"):
        QuantileRegression().fit(X, [1.0])


def test_a_formula_in_cross_validation(frame):
    model, folds = QuantileRegression(formula="np.log(b) ~ a + city"), KFold(3)
    by_hand = [model.fit(frame.iloc[a]).score(frame.iloc[b]) for a, b in folds.split(frame)]
    for y in (frame.b, np.log(frame.b).to_numpy(), None):
        assert cross_val_score(model, frame, y, cv=folds) == pytest.approx(by_hand)
    with pytest.raises(ValueError, match="not the formula's response"):
        model.fit(frame, frame.a)
    model.set_params(formula="y ~ a + city")
    apart = cross_val_score(model, frame.drop(columns="y"), frame.y)
    assert apart == pytest.approx(cross_val_score(model, frame))


@pytest.fixture(scope="module")
def bucket():
    """On a mock S3 on loopback. With dummy keys and no look-ups, nothing leaves this machine."""
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"
    server.stop()


def upload(frame, url):
    with fsspec.open(url, "wb") as file:  # pandas would use Arrow's own client
        file.write(frame.to_parquet())


def test_s3(bucket, frame):
    frame = frame.sort_values("month", ignore_index=True)
    for month, rows in frame.groupby("month"):
        upload(rows.drop(columns="month"), f"{bucket}/rows/month={month}/part.parquet")
    frame.to_csv(f"{bucket}/rows.csv.gz", index=False)
    for name in ("rows", "rows/*/*.parquet", "rows.csv.gz"):
        assert_like_the_frame(f"{bucket}/{name}", frame)
    with pytest.raises(FileNotFoundError, match="absent"):
        QuantileRegression().fit(f"{bucket}/absent", "y")


def test_s3_for_models_and_outputs(bucket, frame, capsys):
    data, saved, output = (f"{bucket}/{name}" for name in ("in.parquet", "m.dqr", "out.parquet"))
    upload(frame, data)
    assert main(["fit", data, FORMULA, "-o", saved]) == 0
    assert main(["predict", saved, data, "-o", output]) == 0
    with fsspec.open(output) as file:
        assert np.allclose(pd.read_parquet(file)["q0.5"], dqr.load(saved).predict(frame))
    assert main(["predict", saved, data, "-o", data]) == 1
    assert main(["fit", data, FORMULA, "-o", "s3://no-such-bucket/m.dqr"]) == 1
    assert re.search("also an input.*no-such-bucket", capsys.readouterr().err, re.S)


def test_an_object_that_is_rewritten(bucket, frame):
    upload(frame, data := f"{bucket}/changing.parquet")
    predicted = QuantileRegression(formula=FORMULA).fit(data).predict(data)
    upload(frame.assign(a=-frame.a), data)
    with pytest.raises(ValueError, match="rewritten"):
        predicted.compute()


def test_a_query_is_not_collected():
    rows = "SELECT sin(i) AS x, sin(i) + cos(7 * i) AS y FROM range(4_000_000) AS t(i)"
    model, budget = QuantileRegression(), 16_000_000
    with dask.config.set({"dqr.memory.client": budget, "num_workers": 2}):
        peak = peak_bytes(lambda: model.fit(duckdb.sql(rows), "y"))
    assert model.coef_ == pytest.approx(1, abs=0.01)
    assert peak < 2 * budget  # of NumPy's arrays, with a batch for each thread
