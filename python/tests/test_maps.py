"""Rasters against GDAL, through rasterio, and the estimator's methods for maps."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

import dualgp
from dualgp import GaussianProcessRegressor
from dualgp.kernels import matern32

PLACE = Affine(30, 0, 4e5, 0, -20, 5e6)
GIVEN = "--lengthscale 200 --signal-variance 900 --noise-variance 1 --prior-mean 50 --samples 2"


def bands(count=3):
    down, across = np.mgrid[:37, :21]
    values = np.array([50 + 30 * np.sin(across / 4 + band) * np.cos(down / 7) for band in range(count)]).round()
    values[:, 16:32, :16] = 7
    return values


def write(name, values, **options):
    options = {"crs": "EPSG:32633", "transform": PLACE, "dtype": "float32", "nodata": 7} | options
    with rasterio.open(name, "w", "GTiff", values.shape[2], values.shape[1], len(values), **options) as raster:
        raster.write(values.astype(options["dtype"]))


def table(text):
    return pd.read_csv(io.StringIO(text))


TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compress": "lzw", "predictor": 2, "dtype": "int16", "blockysize": 5},
        {"compress": "deflate", "predictor": 3, **TILES},
        {"compress": "zstd", "interleave": "band", "dtype": "float64", **TILES},
        {"compress": "packbits", "interleave": "band", "dtype": "uint8", "blockysize": 8},
        {"sparse_ok": True, "bigtiff": "yes", "endianness": "big", "dtype": "uint16", **TILES},
        {"transform": PLACE @ Affine.rotation(20), "dtype": "uint8"},
        {"transform": Affine(30, 0, 4e5, 0, 20, 5e6), "crs": "+proj=laea +lat_0=50 +lon_0=9 +ellps=GRS80"},
    ],
)
def test_a_raster_is_its_cells_and_a_map_lies_on_it(run, options):
    values = bands()
    write("in.tif", values, **options)
    run(f"fit in.tif --target band_2 --features x,y {GIVEN} -o model")
    found = table(run("predict model in.tif --keep band_1,band_3"))
    run("predict model --like in.tif --mask -o masked.tif")
    run("predict model --like in.tif --exceed 60 -o whole.tif")
    with rasterio.open("in.tif") as source, rasterio.open("masked.tif") as masked, rasterio.open("whole.tif") as whole:
        rows, columns = np.nonzero(source.read_masks(1))
        assert_allclose(found[["x", "y"]].T, source.xy(rows, columns), rtol=1e-14)
        assert_array_equal(found[["band_1", "band_3"]].T, values[::2, rows, columns])
        assert (masked.crs, masked.transform, masked.shape) == (source.crs, source.transform, source.shape)
        assert whole.descriptions == ("mean", "latent_std", "observed_std", "p_above_60")
        assert_array_equal(masked.read_masks(1), source.read_masks(1))
        for raster in masked, whole:
            assert_allclose(raster.read(2)[rows, columns], found.latent_std, rtol=1e-6)
        assert np.abs(found["mean"] - values[1, rows, columns]).max() < 2 and np.isfinite(whole.read()).all()


def test_a_grid_is_written_north_up_with_its_crs_and_its_names(run):
    generator = np.random.default_rng(0)
    points = pd.DataFrame(generator.random((40, 2)), columns=["northing", "easting"])
    points.assign(**{"Zn<µg&": points.northing, "b": 5 * points.easting}).to_csv("points.csv", index=False)
    run("fit points.csv --target Zn<µg& --target b --crs EPSG:28992 -o model")
    grid = "predict model --grid northing=0:1:5 easting=0:0.9:4 --mean-only"
    expected = table(run(grid))
    run(f"{grid} -o map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.crs == "EPSG:28992" and raster.descriptions == ("Zn<µg&_mean", "b_mean")
        assert_allclose(raster.bounds, [-0.15, -0.125, 1.05, 1.125])
        assert_allclose(list(raster.sample(expected[["easting", "northing"]].values)), expected.iloc[:, 2:], atol=1e-6)
    assert "never converted" in run(f"{grid} --crs EPSG:4326 -o map.tif", 2)
    write("other.tif", bands())
    assert "EPSG:32633" in run("predict model --like other.tif -o map.tif", 2)


def test_degrees_are_the_globe_and_described_bands_are_inputs(run):
    values = bands(2)
    write("in.tif", values, crs="EPSG:4326", transform=Affine(0.1, 0, 10, 0, -0.1, 60))
    with rasterio.open("in.tif", "r+") as raster:
        raster.update_tags(AREA_OR_POINT="Point")
        raster.set_band_description(2, "Height")
    with rasterio.open("in.tif") as raster:
        place = raster.transform
        lon, lat = raster.xy(*np.mgrid[:16:2, :21:2].reshape(2, -1))
    sampled = {"height": values[1, :16:2, ::2].ravel(), "t": values[0, :16:2, ::2].ravel()}
    pd.DataFrame({"lat": lat, "lon": lon, **sampled}).to_csv("stations.csv", index=False)
    run("fit stations.csv --target t --crs EPSG:4326 -o model")
    assert GaussianProcessRegressor.load("model").sphere == ["lon", "lat"]
    run("predict model in.tif -o map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.transform.almost_equals(place) and raster.crs == "EPSG:4326"
        assert np.abs(raster.read(1) - values[0])[:15].max() < 3


def test_what_cannot_be_read_is_refused_with_a_remedy(run):
    write("plain.tif", bands())
    with rasterio.open("huge.tif", "w", "GTiff", 60_000, 60_000, 1, None, PLACE, "uint8", tiled=True, sparse_ok=True):
        pass
    write("palette.tif", bands(1), dtype="uint8", photometric="palette")
    write("mask.tif", bands(1), nodata=None)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("mask.tif", "r+") as raster:
        raster.write_mask(bands(1)[0] != 7)
    Path("cut.tif").write_bytes(Path("plain.tif").read_bytes()[:3000])
    for name, phrase in {"huge": "limit", "palette": "gdal_translate", "mask": "dstnodata", "cut": "whole"}.items():
        assert phrase in run(f"fit {name}.tif --target band_1 -o model", 2)


@pytest.fixture
def soil():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.random((60, 3)), columns=["x", "y", "wet"])
    zinc = (np.sin(4 * frame.x + 2 * frame.y) + frame.wet + generator.normal(0, 0.1, 60)).rename("zinc")
    model = GaussianProcessRegressor(matern32("x", "y", angle="auto"), trend="linear(wet)")
    return frame, zinc, model.fit(frame, zinc, group=np.arange(60) % 3)


def test_averages_chances_and_groups(soil):
    frame, _, model = soil
    mean, covariance = model.predict(frame, return_cov=True)
    found = model.predict_average_by(frame, ["b"] * 20 + ["a"] * 40)
    assert list(found["group"]) == ["b", "a"]
    assert_allclose(
        [found["mean"][1], found["latent_std"][1] ** 2], [mean[20:].mean(), covariance[20:, 20:].mean()], 1e-5
    )
    assert_allclose(model.predict_block(frame, {"x": 1e-6})[1] ** 2, covariance.diagonal(), 1e-4)
    assert_allclose(model.predict_exceedance(frame[:1], model.predict_quantiles(frame[:1], 0.8).item()), 0.2)
    noise = model.sample_y(frame, 200, observed=True) - model.sample_y(frame, 200)
    assert_allclose(noise.var(), model.noise_variance_, 0.05)
    assert_array_equal(model.validate(group="group")["mean"], model.validate(group=list("abc") * 20)["mean"])
    slope = model.trend_coefficients_[1]
    assert slope["name"] == "wet" and abs(slope["value"] - 1) < 3 * slope["std"]
    assert "By direction" in dualgp.plot(model, variogram=True).svg


def test_a_grid_is_a_data_array_where_there_is_xarray(soil, monkeypatch):
    model = soil[2]
    grid = {"x": (0, 1, 5), "wet": 0.5, "y": [0.2, 0.4]}
    found = model.predict_grid(grid, exceed=[1])
    assert found.dims == ("result", "y", "x") and found.name == "zinc" and found.result[3] == "p_above_1"
    point = pd.DataFrame({"x": [0.75], "y": 0.2, "wet": 0.5})
    assert_allclose(found.sel(x=0.75, y=0.2)[:2], np.ravel(model.predict(point, return_std=True)))
    blocks = model.predict_grid(grid, block=True).sel(x=0.75, y=0.2)
    assert_allclose(blocks, np.ravel(model.predict_block(point, {"x": 0.25, "y": 0.2})))
    monkeypatch.setitem(sys.modules, "xarray", None)
    plain = model.predict_grid(grid, exceed=[1])
    assert type(plain) is np.ndarray and (plain == found.values).all()


def test_cells_with_no_data_stay_empty(run):
    values = bands(2)
    values[1, :4] = 7
    write("two.tif", values)
    run(f"fit two.tif --target band_1 --drop-missing {GIVEN} -o model")
    run("predict model two.tif -o drift.tif")
    write("untagged.tif", values[:1], nodata=None)
    run(f"fit untagged.tif --target band_1 --missing 7 {GIVEN} -o model")
    run("predict model --like untagged.tif --mask -o masked.tif")
    for name, band in [("drift.tif", 1), ("masked.tif", 0)]:
        with rasterio.open(name) as raster:
            assert_array_equal(np.isnan(raster.read(1)), values[band] == 7)
