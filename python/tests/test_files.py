"""The command line on files that other programs write, and models that cross between it and Python."""

import io
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dualgp import GaussianProcessRegressor

FIT = "--target y --categorical site --log dose --ignore id --drop-missing"


def runs():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": 2**60 + np.arange(40),
            "when": pd.date_range("2024-03-01", periods=40, freq="7h"),
            "site": generator.choice(["north", "=south", "007"], 40),
            "dose": generator.integers(1, 800, 40) / 8,
            "stirred": generator.random(40) < 0.5,
        }
    )
    return frame.assign(y=np.log(frame.dose).round(3).where(frame.index != 5) + (frame.site == "north"))


def test_every_file_and_frame_gives_one_model(run):
    frame = runs()
    frame.to_csv("clean.csv", index=False)
    run(f"fit clean.csv {FIT} -o clean")
    expected = run("predict clean clean.csv")

    table = pa.Table.from_pandas(frame, preserve_index=False)
    decimals = pa.array([Decimal(str(dose)) for dose in frame.dose], pa.decimal128(20, 4))
    for at, codec in enumerate(["snappy", "zstd", "gzip", "lz4", "brotli"]):
        pq.write_table(table, f"{at}.parquet", compression=codec, row_group_size=7, data_page_version=f"{1 + at % 2}.0")
    pq.write_table(table.set_column(3, "dose", decimals), "5.parquet", use_deprecated_int96_timestamps=True)
    zoned = frame.when.dt.tz_localize("UTC").dt.tz_convert("America/Lima").astype("datetime64[ns, America/Lima]")
    frame.assign(when=zoned).astype({"site": "category", "dose": "f4"}).set_index(frame.id.to_numpy() % 97).to_parquet(
        "6.parquet"
    )
    pl.from_pandas(frame).write_parquet("7.parquet")
    with pd.ExcelWriter("book.xlsx", engine="openpyxl") as book:
        frame.to_excel(book, sheet_name="Runs", startrow=2, startcol=1, index=False)
        book.sheets["Runs"]["A1"] = "Trial 7"
        for cell in book.sheets["Runs"]["D"]:
            cell.data_type = "s" if cell.value else cell.data_type
    for name in [f"{at}.parquet" for at in range(8)] + ["book.xlsx"]:
        run(f"fit {name} {FIT} -o model")
        assert run("predict model clean.csv") == run(f"predict clean {name}") == expected, name

    means = pd.read_csv(io.StringIO(expected))["mean"]
    with pytest.warns(RuntimeWarning, match="dropped 1"):
        fitted = GaussianProcessRegressor(log="dose", drop_missing=True).fit(frame.drop(columns=["id", "y"]), frame.y)
    fitted.save("python")
    assert run("predict python clean.csv") == expected
    for raw in (frame, pl.from_pandas(frame), pd.read_csv("clean.csv")):
        np.testing.assert_allclose(GaussianProcessRegressor.load("clean").predict(raw), means)


def test_parquet_results_keep_their_types(run):
    frame = runs().assign(dose=lambda table: table.dose.where(table.index != 2), tags=[[1]] * 40)
    frame.to_parquet("runs.parquet")
    assert "'tags' holds lists" in run(f"fit runs.parquet {FIT} -o model", 2)
    run(f"fit runs.parquet {FIT} --ignore tags -o model")
    kept = ["id", "when", "site", "dose", "stirred"]
    line = f"predict model runs.parquet --drop-missing --keep {','.join(kept)}"
    run(f"{line} -o out.parquet")
    found = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(found[kept], frame[kept].astype({"when": "datetime64[us]"}))
    np.testing.assert_allclose(found["mean"], pd.read_csv(io.StringIO(run(line)))["mean"])
    assert pl.read_parquet("out.parquet")["mean"].null_count() == 1


def test_what_unpacks_past_a_limit_is_refused(run):
    with (
        zipfile.ZipFile("bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as part,
    ):
        for _ in range(513):
            part.write(b" " * 2**20)
    assert "512 MiB" in run("fit bomb.xlsx --target y -o model", 2)
    pq.write_table(pa.table({"x": ["1" * (17 << 20)], "y": [1]}), "long.parquet", compression="zstd")
    assert "16 MiB" in run("fit long.parquet --target y -o model", 2)


def test_durations_wide_decimals_and_parts_are_read_as_their_values(run, tmp_path):
    days, y = np.array([0.0, 1.0, 2.5, 4.0]), [1.0, 2.0, 0.0, 0.5]
    pd.DataFrame({"wait": days, "x": [-4.5903, 1, 2, 3], "y": y}).to_csv("clean.csv", index=False)
    run("fit clean.csv --target y --lengthscale 2 -o clean")
    wide = pa.array([Decimal(text) for text in ["-4.5903", "1", "2", "3"]], pa.decimal256(76, 38))
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for row, unit in enumerate(["s", "ms", "us", "ns"]):
        table = pa.table({"wait": (days * 86400).astype("m8[s]").astype(f"m8[{unit}]"), "x": wide, "y": y})
        pq.write_table(table, f"{unit}.parquet")
        pq.write_table(table.slice(row, 1), f"parts/part-{8 + row}.parquet")
    pl.from_arrow(table.drop("x")).with_columns(x=pl.Series([-4.5903, 1, 2, 3])).write_parquet("polars.parquet")
    run("fit us.parquet --target y --lengthscale 2 -o model")

    def means(line):
        return pd.read_csv(io.StringIO(run(line)))["mean"]

    for name in ["s.parquet", "ms.parquet", "ns.parquet", "polars.parquet", "parts", "clean.csv"]:
        np.testing.assert_allclose(means(f"predict model {name}"), means("predict clean clean.csv"), atol=1e-6)


def test_a_workbooks_numbers_do_not_depend_on_its_text(run):
    frame = pd.DataFrame({"x": [2.698, 1.0, 3.125], "remark": ["1,5", "", "ok"], "y": [1.0, 2.125, 0.0]})
    frame.to_excel("book.xlsx", index=False, startrow=1, startcol=2)
    frame.drop(columns="remark").to_csv("clean.csv", index=False)
    run("fit book.xlsx --target y --ignore remark -o book")
    run("fit clean.csv --target y -o clean")
    assert run("predict book book.xlsx") == run("predict clean clean.csv")
