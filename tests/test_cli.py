"""The `dqr` command, against the same fits made from Python."""

import datetime
import decimal
import gzip
import io
import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dqr
from dqr import QuantileRegression
from dqr.cli import main, messages
from dqr.cli.arguments import MODELS
from dqr.data.csv import types as csv_types
from dqr.engine import progress
from tests.reference.make_models import make_rows

FORMULA = "y ~ a + city + C(month) + day"
TAU = 0.3137

# Python hides these from users, and pytest would put other libraries' on the command's stderr.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def rows():
    rows = make_rows()
    return rows.assign(
        id=[f"{i:04}" for i in range(len(rows))], city=rows.city.replace("Lima", "Åre")
    )


@pytest.fixture(scope="module")
def expected(rows):
    return QuantileRegression(TAU, formula=FORMULA).fit(rows)


@pytest.fixture(autouse=True)
def folder(rows, tmp_path, monkeypatch):
    """Commands run beside rows.csv, and must leave no temporary files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows.to_csv("rows.csv", index=False)
    with dask.config.set({"dqr.progress": False}):
        yield
    assert not list(tmp_path.rglob(".dqr-*"))


@pytest.fixture
def run(capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--traceback"]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def fit(run):
    def fit(data, *options, formula=FORMULA):
        run("fit", data, formula, "-q", TAU, "-o", "model.dqr", *options)
        return dqr.load("model.dqr")

    return fit


@pytest.fixture
def error(capsys):
    def error(*arguments):
        assert main(list(arguments)) == 1
        out, err = capsys.readouterr()
        assert not out
        (line,) = [line for line in err.splitlines() if not line.startswith("dqr: note:")]
        assert line.startswith("dqr: error: ")
        return line

    return error


def assert_same_fit(model, expected):
    assert (model.term_names_, model.n_samples_) == (expected.term_names_, expected.n_samples_)
    np.testing.assert_allclose(model.objective_, expected.objective_, rtol=1e-9)
    np.testing.assert_allclose(model.params_, expected.params_, rtol=1e-6, atol=1e-9)


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dqr", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--quantile" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "dask", "duckdb"))


def test_fit_then_predict(rows, run):
    options = ["-q", "0.7,0.3", "-q", "0.5", "--weights", "b", "--groups", "id", "--seed", 3]
    printed = run("fit", "rows.csv", FORMULA, *options, "--inference", "auto", "-o", "m.dqr")
    model = QuantileRegression([0.7, 0.3, 0.5], formula=FORMULA, inference="auto", random_state=3)
    loaded = dqr.load("m.dqr")
    assert_same_fit(loaded, model.fit(rows, sample_weight="b", groups="id"))
    np.testing.assert_allclose(loaded.stderr_, model.stderr_, rtol=1e-5)
    assert (loaded.random_state, printed) == (3, f"{loaded.summary()}\n")

    wanted = pd.concat([rows[["id"]], loaded.predict(rows)], axis=1)
    printed = run("predict", "m.dqr", "rows.csv", "--keep", "id")
    pd.testing.assert_frame_equal(read(printed, dtype={"id": str}), wanted)
    run("predict", "m.dqr", "rows.csv", "--keep", "id", "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), wanted)


@pytest.mark.filterwarnings("ignore::dqr.InferenceWarning")
@pytest.mark.parametrize(
    ("flags", "method", "groups"),
    [
        ([], "auto", None),
        (["--groups", "month", "--groups", "id"], "auto", ["month", "id"]),
        (["--bootstrap", "block", "--block-size", 8], dqr.Bootstrap(200, "block", 8), None),
    ],
    ids=["auto", "two-way", "blocks"],
)
def test_errors_for_a_saved_model(flags, method, groups, rows, run, fit):
    fit("rows.csv", formula="y ~ a + city")
    report = json.loads(
        run("infer", "model.dqr", "rows.csv", *flags, "--format=json", "-o", "e.dqr")
    )
    model = QuantileRegression(TAU, formula="y ~ a + city", inference=method)
    model.fit(rows, groups=groups)
    np.testing.assert_allclose(dqr.load("e.dqr").conf_int(), model.conf_int(), rtol=1e-6)
    assert report["warnings"] == list(model.warnings_)


def test_errors_need_the_data_of_the_fit(rows, fit, error):
    fit("rows.csv")
    rows[1:].to_csv("fewer.csv", index=False)
    assert "239 rows, and the fit had 240" in error("infer", "model.dqr", "fewer.csv")


def test_counts_and_dither(rows, fit):
    rows.assign(n=3, y=2 * rows.y.round()).to_csv("rows.csv", index=False)
    assert fit("rows.csv", "--weights", "n", "--weight-type", "frequency").n_samples_ == 720
    assert fit("rows.csv", "--dither", "auto").dither_ == 2


OWN_OPTIONS = {
    "quantile": {"quantile": 0.7, "smoothing": "auto"},
    "penalized": {"penalty": "elasticnet", "alpha": 0.01, "l1_ratio": 0.7},
    "robust": {"loss": "huber", "scale": 0.5, "inference": "auto"},
    "kernel": {"alpha": 0.01, "length_scale": 2.0, "n_landmarks": 20},
}


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name] in dqr.__all__])
def test_every_model(name, run, rows):
    options, formula = OWN_OPTIONS[name], "y ~ a + b"
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    printed = run(
        "fit", "rows.csv", formula, "--model", name, *flags, "-o", "m.dqr", "--format=json"
    )
    model = getattr(dqr, MODELS[name])(formula=formula, **options).fit(rows)
    assert dqr.load("m.dqr").get_params() == model.get_params()
    assert json.loads(printed)["title"] == model.summary().title
    predictions = read(run("predict", "m.dqr", "rows.csv")).squeeze()
    pd.testing.assert_series_equal(predictions, model.predict(rows), atol=1e-6)


def test_a_terminated_job_cleans_up(capsys, monkeypatch):
    def terminate(*_, **__):
        assert list(Path().glob(".dqr-*/*.parquet"))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(QuantileRegression, "fit", terminate)
    assert main(["fit", "rows.csv", FORMULA]) == 128 + signal.SIGTERM
    assert capsys.readouterr().err == "dqr: interrupted\n"


def test_no_port_is_opened(fit, expected, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("A port was opened."))
    assert_same_fit(fit("rows.csv"), expected)


def test_tables(run, rows):
    rows.rename(columns={"a": "=cmd"}).to_csv("rows.csv", index=False)
    command = ["fit", "rows.csv", "y ~ `=cmd` + b", "--replicates", 10, "--bootstrap", "pairs"]
    report = json.loads(run(*command, "--format", "json", "-o", "m.dqr"))
    model = dqr.load("m.dqr")
    assert model.inference == dqr.Bootstrap(10, "pairs")
    assert report["table"] == model.summary().to_frame().to_dict("records")
    assert report["facts"]["Rows"] == "240"
    table = read(run(*command, "--format", "csv"))
    assert table.term.tolist() == ["Intercept", "'=cmd", "b"]
    np.testing.assert_allclose(table.stderr, model.stderr_)


def test_kept_text_stays_text_in_a_spreadsheet(run, rows, expected):
    expected.save("m.dqr")
    notes = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-1.5", "a\r=1", "NA"]
    rows[:8].assign(**{"=note": notes}).to_parquet("notes.parquet")
    run("predict", "m.dqr", "notes.parquet", "--keep", "=note", "-o", "out.csv")
    written = pd.read_csv("out.csv", keep_default_na=False)["'=note"]
    assert written.tolist() == [f"'{note}" for note in notes[:5]] + notes[5:]


@pytest.mark.parametrize("data", ["parts", "parts/part-*"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_folders_and_globs_keep_their_order(kind, data, fit, run, rows, expected):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for i, (start, stop) in {1: (0, 50), 2: (50, 50), 3: (50, 99), 10: (99, None)}.items():
        getattr(rows[start:stop], f"to_{kind}")(f"parts/part-{i}.{kind}", index=False)
    assert_same_fit(fit(data), expected)
    predictions = read(run("predict", "model.dqr", data))
    np.testing.assert_allclose(predictions[f"q{TAU}"], expected.predict(rows), rtol=1e-6)


def test_parquet_types_and_partition_folders(fit, run, rows):
    flags = [None if i == 200 else bool(i % 3) for i in range(len(rows))]
    table = pa.table(
        {
            "y": [decimal.Decimal(f"{y:.4f}") for y in rows.y],
            "day": [datetime.date(2024, 1, 1 + i % 7) for i in range(len(rows))],
            "flag": flags,
            "id": [None if i == 200 else 2**60 + i for i in range(len(rows))],
            "city": rows.city,
        }
    )
    pq.write_to_dataset(table, "parts", ["city"])
    formula = "y ~ day + flag + city"
    model = QuantileRegression(TAU, formula=formula, missing="drop").fit(table.to_pandas())
    assert fit("parts", "--missing", "drop", formula=formula).objective_ == pytest.approx(
        model.objective_
    )
    run("predict", "model.dqr", "parts", "--keep", "id,city", "-o", "out.parquet")
    out = pq.read_table("out.parquet")
    assert set(out["id"].to_pylist()) == set(table["id"].to_pylist())
    assert out[f"q{TAU}"].null_count == 1


def test_on_a_cluster(cluster, fit, run, rows, expected):
    assert_same_fit(fit("rows.csv", "--scheduler", cluster.scheduler_address), expected)
    Path("scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
    options = ["--scheduler-file", "scheduler.json", "--workers", 2]
    predictions = read(run("predict", "model.dqr", "rows.csv", *options))
    np.testing.assert_allclose(predictions[f"q{TAU}"], expected.predict(rows), rtol=1e-6)


def with_lines(text, position, *lines):
    old = text.splitlines()
    return "\n".join([*old[:position], *lines, *old[position:], ""])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n-", "\n\N{MINUS SIGN}"),
        lambda text: text.replace("Oslo", "Oslo\N{NO-BREAK SPACE}", 3),
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: with_lines(text, 0, "Prices, by city", "Exported in May", ""),
        lambda text: with_lines(text + ",,,,,,\n\n", 5, "", ",,,,,,").replace(",", ";"),
        lambda text: text.replace(",0003", ",'0003").replace(",0009", ',"# a,\n""b"""'),
    ],
    ids=["tabs", "spaces", "minus", "no-break", "excel", "title", "empty rows", "quotes"],
)
def test_csv_as_people_save_it(change, fit, expected):
    Path("saved [1].csv").write_bytes(change(Path("rows.csv").read_text("utf-8")).encode())
    assert_same_fit(fit("saved [1].csv"), expected)


@pytest.mark.parametrize(
    ("written", "message", "options"),
    [
        ({"sep": ";", "decimal": ","}, "--decimal ,", ["--decimal", ","]),
        ({"encoding": "cp1252"}, "not UTF-8 text", ["--encoding", "cp1252"]),
        ({"encoding": "utf-16"}, "--encoding", ["--encoding", "utf-16"]),
        ({"date_format": "%d/%m/%Y"}, "--date-format", ["--date-format", "%d/%m/%Y"]),
        ({"date_format": "%d %b %Y"}, "--date-format", ["--date-format", "%d %b %Y"]),
    ],
)
def test_ambiguous_csv_names_its_option(written, message, options, rows, fit, error, expected):
    rows.to_csv("rows.csv.gz", index=False, **written)
    assert message in error("fit", "rows.csv.gz", FORMULA)
    assert_same_fit(fit("rows.csv.gz", *options), expected)


@pytest.mark.parametrize("above", ["Prices,,,,,,", "Prices,,,,,,\n,,,,,,", ",,,,,,\n2024,,,,,,\n"])
def test_a_title_as_wide_as_the_table(above, fit, expected):
    text = with_lines(Path("rows.csv").read_text("utf-8"), 0, above)
    Path("rows.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_same_fit(fit("rows.csv.gz"), expected)


@pytest.mark.parametrize("form", ["({})", "{}-", "{}%"])
def test_numbers_never_become_a_factor(form, rows, error):
    written = [form.format(-a) if a < 0 else a for a in rows.a]
    rows.assign(a=written).to_csv("rows.csv", index=False)
    assert "Write plain numbers" in error("fit", "rows.csv", FORMULA)


def test_thousands(rows, fit):
    table = rows.assign(y=(1000 * rows.y).round())
    table.assign(y=table.y.map("{:,.0f}".format)).to_csv("rows.csv", index=False)
    model = QuantileRegression(TAU, formula=FORMULA).fit(table)
    assert_same_fit(fit("rows.csv", "--thousands", ","), model)


def test_missing_values(rows, fit, run, error):
    table = rows.assign(a=rows.a.mask(rows.index == 3), month=rows.month.astype("Int64"))
    table.loc[5, ["city", "month"]] = None
    model = QuantileRegression(TAU, formula=FORMULA, missing="drop").fit(table)
    table.to_csv("r.csv", index=False, na_rep="NA")
    table.to_csv("odd.csv", index=False, na_rep="?")
    assert "--missing drop" in error("fit", "r.csv", FORMULA)
    assert "--na '?'" in error("fit", "odd.csv", FORMULA)
    assert_same_fit(fit("odd.csv", "--missing", "drop", "--na", "?"), model)
    assert_same_fit(fit("r.csv", "--missing", "drop"), model)
    predictions = read(run("predict", "model.dqr", "r.csv"))
    np.testing.assert_allclose(predictions[f"q{TAU}"], model.predict(table), rtol=1e-6)


def test_late_surprises_in_a_long_file(fit, run, error, monkeypatch):
    monkeypatch.setattr(csv_types, "_ENTRIES_PER_PARTITION", 1)
    n = 30_000
    text = "y,x,k\n" + "".join(f"{i % 7},{i % 11},{i % 2}\n" for i in range(n))
    Path("long.csv").write_text(text + '0.5,2.5,"a, b"\n')
    model = fit("long.csv", formula="y ~ x + C(k)")
    assert (model.n_samples_, model.term_names_[-1]) == (n + 1, "C(k)[T.a, b]")
    kept = read(run("predict", "model.dqr", "long.csv", "--keep", "x")).x
    assert kept.tolist() == [*(i % 11 for i in range(n)), 2.5]

    Path("long.csv").write_text(text + "1,2\n")
    assert f"Line {n + 2} of long.csv has fewer fields" in error("fit", "long.csv", "y ~ x")


def test_an_uneven_row_is_never_skipped(error):
    Path("uneven.csv").write_text("y,x\n1,2\n3,4\n5,6,7\n")
    assert "Line 4 of uneven.csv has more" in error("fit", "uneven.csv", "y ~ x")
    assert "Line 4 of uneven.csv has more" in error("fit", "uneven.csv", "y ~ x", "--skip", "0")


@pytest.mark.parametrize("formula", ["y ~ C(code)", "y ~ a:C(code)", "y ~ I(code == '12')"])
@pytest.mark.parametrize("codes", [["12", "007", "7"], ["12", "x", "NA"]])
def test_labels_match_the_models_levels(codes, formula, rows, run):
    table = rows.assign(code=np.resize(codes, len(rows)))
    model = QuantileRegression(TAU, formula=formula).fit(table)
    model.save("m.dqr")
    new = table[table.code.isin(["12", "007"] if "I(" in formula else ["12", "007", "NA"])]
    new.to_csv("new.csv", index=False)
    predictions = read(run("predict", "m.dqr", "new.csv"))
    np.testing.assert_allclose(predictions[f"q{TAU}"], model.predict(new))


def test_zeros_in_front_of_labels_are_kept(rows, fit):
    rows.assign(code=np.resize(["007", "7"], len(rows))).to_csv("rows.csv", index=False)
    assert fit("rows.csv", formula="y ~ C(code) - 1").term_names_ == ["C(code)[007]", "C(code)[7]"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", "y ~ a"], "no file or folder absent.csv"),
        (["rows.csv", "y ~ z"], "'z', which is not a column of the data. The header"),
        (["rows.csv", "y ~ (a"], "Cannot read the formula"),
        (["rows.csv", "y ~ a", "--weights", "w"], "no column 'w'"),
        (["rows.csv", "y ~ a", "-q", "90"], "For a percentage, use 0.9"),
        (["rows.csv", "y ~ a", "--loss", "huber"], "--loss does not apply to --model quantile"),
        (["rows.csv", "y ~ a", "--groups", "id"], "pass --inference auto as well"),
        (["rows.csv", "y ~ a", "--inference", "iid", "--replicates", "9"], "apply only to"),
        (["rows.csv", "y ~ a", "--scheduler-file", "absent.json"], "absent.json: No such file"),
        (["rows.csv", "y ~ a", "-o", "rows.csv"], "also an input"),
        (["rows.csv", "y ~ a", "-o", "absent/m.dqr"], "Cannot write absent/m.dqr"),
        (["rows.csv", "y ~ a", "-o", "."], "it is a folder"),
        (["rows.csv", "y ~ a.apply(abs)", "-o", "m.dqr"], "not among the transforms"),
    ],
)
def test_errors_come_before_the_fit(arguments, message, error, monkeypatch):
    monkeypatch.setattr(QuantileRegression, "fit", lambda *_, **__: pytest.fail("It was fitted."))
    assert message in error("fit", *arguments)


def test_a_failed_prediction_leaves_the_old_output(rows, expected, error):
    expected.save("m.dqr")
    rows.assign(city="Rome").to_csv("new.csv", index=False)
    Path("out.csv").write_text("old")
    assert "level 'Rome'" in error("predict", "m.dqr", "new.csv", "-o", "out.csv")
    assert "not a dqr model" in error("predict", "rows.csv", "new.csv", "-o", "out.csv")
    assert "also an input" in error("predict", "m.dqr", "*.csv", "-o", "out.csv")
    assert ".csv or .parquet" in error("predict", "m.dqr", "rows.csv", "-o", "out.xlsx")
    assert Path("out.csv").read_text() == "old"


def test_usage_errors_take_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "rows.csv"])
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.filterwarnings("default::dqr.RedundantColumnsWarning")
def test_warnings_take_one_line(capsys):
    assert main(["fit", "rows.csv", "y ~ a + I(2 * a)"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dqr: warning: These columns are linear combinations")


def test_only_long_steps_are_named(capsys, monkeypatch):
    with dask.config.set({"dqr.progress": True}):
        with messages.stage("reading"):
            pass
        monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
        with messages.stage("fitting"):
            time.sleep(0.2)
    assert capsys.readouterr().err == "dqr: fitting ...\n"


def write_sales(path, sep, **forms):
    """`forms` give each column's text. The slope of price on area is 8."""
    rng = np.random.default_rng(0)
    area = rng.integers(200, 2000, 300) / 10
    columns = {"area": area, "price": (8 * area + rng.normal(0, 20, 300)).round()}
    text = {name: list(map(forms[name], values)) for name, values in columns.items()}
    pd.DataFrame(text).to_csv(path, sep=sep, index=False)


def with_points(value):
    return f"{value:,.0f}".replace(",", ".")


@pytest.mark.parametrize("sep", [";", "\t", ","])
def test_a_point_that_may_separate_thousands(sep, fit, error):
    write_sales("s.csv", sep, area="{:.0f}".format, price=with_points)
    assert "--decimal . or --thousands ." in error("fit", "s.csv", "price ~ area")
    assert fit("s.csv", "--thousands", ".", formula="price ~ area").coef_[0] == pytest.approx(
        8, 0.02
    )
    assert fit("s.csv", "--decimal", ".", formula="price ~ area").coef_[0] < 0


@pytest.mark.parametrize(("sep", "area"), [(";", "{:.1f}"), (",", "{:.0f}")])
def test_three_decimals_are_usually_just_that(sep, area, fit):
    write_sales("s.csv", sep, area=area.format, price=lambda value: f"{1 + value / 1000:.3f}")
    assert fit("s.csv", formula="price ~ area").coef_[0] == pytest.approx(0.008, 0.02)


def test_thousands_stand_between_groups_of_three(fit, error):
    write_sales("s.csv", ";", area=lambda v: f"{v:.1f}".replace(".", ","), price=with_points)
    assert re.search(r"'area'.*'\d+,\d'", error("fit", "s.csv", "price ~ area", "--thousands", ","))
    assert fit("s.csv", "--thousands", ".", formula="price ~ area").coef_[0] == pytest.approx(
        8, 0.02
    )


def test_nineteen_digits_are_not_rounded(rows, error, fit):
    rows.assign(t=17 * 10**17 + rows.month).to_csv("rows.csv", index=False)
    assert "'t' varies too little" in error("fit", "rows.csv", "y ~ t")
    assert len(fit("rows.csv", formula="y ~ C(t)").coef_) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda text: with_lines(with_lines(text + " \t", 4, "   "), 0, " "),
        lambda text: text.replace("\n", "\r\n", 5).replace("\n-", "\r-", 9),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: with_lines(text, 0, "y by a and city", "y,,,,,,"),
        lambda text: with_lines(text, 0, "sep=;").replace(",", ";"),
        lambda text: with_lines(text, 9, text.splitlines()[0]),
        lambda text: text.replace(",1,", ",1.0,").replace("Oslo", "Oslo\0", 2),
        lambda text: text.replace("Åre", "A\N{COMBINING RING ABOVE}re", 30),
    ],
    ids=["spaces", "mixed ends", "two CRs", "title", "sep", "joined", "padding", "Unicode"],
)
def test_csv_after_some_handling(change, fit, expected):
    Path("saved.csv").write_bytes(change(Path("rows.csv").read_text("utf-8")).encode())
    assert_same_fit(fit("saved.csv"), expected)


@pytest.mark.parametrize(
    ("position", "line", "message"),
    [
        (1, "1,2", "Line 2 of bad.csv has fewer fields"),
        (3, "1,2,3,4,5,6,7,8", "Line 4 of bad.csv has more fields"),
        (2, '1,2,"Oslo,1,2024-01-01,3,4', "Line 3 of bad.csv has a quotation mark"),
        (999, "Total,9,,,,9,", "looks like a total"),
        (0, "y,a,y,b,c,d,e", "more than one column named 'y'"),
    ],
)
def test_a_faulty_line_is_named(position, line, message, error):
    text = Path("rows.csv").read_text("utf-8")
    text = with_lines(text if position else text.partition("\n")[2], position, line)
    Path("bad.csv").write_text(text, "utf-8")
    assert message in error("fit", "bad.csv", "y ~ a")


@pytest.mark.parametrize("place", [1, 2])
@pytest.mark.parametrize("damage", ["checksum", "truncated", "empty", "column", "type"])
def test_a_bad_parquet_file_is_named(damage, place, rows, error):
    Path("parts").mkdir()
    for i in (1, 2, 3):
        part = rows[["a", "y"]]
        if i == place and damage in ("column", "type"):
            part = part[["y"]] if damage == "column" else part.assign(a=[[1]] * len(rows))
        options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
        pq.write_table(pa.table(part), f"parts/{i}.parquet", **options)
    bad = Path(f"parts/{place}.parquet")
    content = bad.read_bytes()
    damaged = {"checksum": content[:200] + bytes(80) + content[280:], "truncated": content[:-99]}
    bad.write_bytes((damaged | {"empty": b""}).get(damage, content))
    named = 2 if damage == "type" else place  # the first file that disagrees
    assert f"parts/{named}.parquet" in error("fit", "parts", "y ~ a")


@pytest.mark.parametrize("content", [b"", gzip.compress(b"y,a\n" + b"1,2\n" * 999, mtime=0)[:-9]])
def test_a_bad_csv_file_is_named(content, rows, error):
    rows.to_csv("1.csv.gz", index=False)
    Path("2.csv.gz").write_bytes(content)
    assert "2.csv.gz" in error("fit", "*.gz", "y ~ a")


def test_parquet_files_of_different_types(rows, fit):
    Path("parts").mkdir()
    table = rows[["a", "city", "y"]].assign(a=rows.a.mask(rows.index < 100, rows.a.round()))
    table[:100].astype({"a": int, "city": "category"}).to_parquet("parts/1.parquet", index=True)
    table[100:].to_parquet("parts/2.parquet", index=True)
    assert_same_fit(fit("parts", formula="y ~ ."), QuantileRegression(TAU).fit(table, "y"))


def test_csv_on_stdout_has_one_line_end(expected, monkeypatch):
    expected.save("m.dqr")
    windows = io.TextIOWrapper(io.BytesIO(), newline="\r\n")
    monkeypatch.setattr(sys, "stdout", windows)
    assert main(["predict", "m.dqr", "rows.csv"]) == 0
    written = windows.buffer.getvalue()
    assert written.count(b"\r") == written.count(b"\r\n") == 241


@pytest.mark.filterwarnings("default::dqr.PredictionWarning")
def test_unseen_levels_can_be_left_empty(rows, capsys):
    QuantileRegression().fit(rows[["a", "city"]], rows.y.to_numpy()).save("m.dqr")
    for i, city in enumerate(["Rome", "Oslo", "Bern"]):
        rows[:2].assign(city=city).to_parquet(f"{i}.parquet")
    assert main(["predict", "m.dqr", "*.parquet", "--missing", "drop", "--keep", "id"]) == 0
    out, err = capsys.readouterr()
    assert read(out)["q0.5"].isna().tolist() == [True, True, False, False, True, True]
    assert err.count("dqr: warning: Column 'city' has the level") == 1


def test_predictions_line_up_with_empty_rows(rows, run):
    QuantileRegression(formula="y ~ a").fit(rows).save("m.dqr")
    for text, options in [("a,g\n1,u\n,\n3,u\n", []), ('a\n1,5\n""\n3\n', ["--decimal", ","])]:
        Path("new.csv").write_text(text)
        printed = run("predict", "m.dqr", "new.csv", "--missing", "drop", *options)
        assert read(printed)["q0.5"].isna().tolist() == [False, True, False]


def test_each_file_and_column_must_settle_its_own_points(error):
    Path("1.csv").write_text("x,y\n500.5,1000.5\n1500,3000\n")
    Path("2.csv").write_text("x;y\n1.200;2400.5\n800;1600\n")
    assert "'x' has '1.200'" in error("fit", "[12].csv", "y ~ x")


def test_a_partition_folder_for_missing_values(rows, fit):
    table = rows[["a", "y"]].assign(year=(2020 + rows.month).astype("Int64").mask(rows.index < 9))
    pq.write_to_dataset(pa.table(table).replace_schema_metadata(), "parts", ["year"])
    model = fit("parts", "--missing", "drop", formula="y ~ year + a:I(year - 2020)")
    assert model.n_dropped_ == 9
    assert model.term_names_[1:] == ["year[T.2022]", "year[T.2023]", "a:I(year - 2020)"]


def test_too_few_workers_end_the_wait(cluster, error):
    options = ["--scheduler", cluster.scheduler_address, "--workers", "3", "--wait", "0.2"]
    assert "Only 2 of 3 workers joined" in error("fit", "rows.csv", "y ~ a", *options)
