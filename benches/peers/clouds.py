"""A raster with a fifth of its cells under clouds, and GDAL's filling of it: clouds.py make|score SOURCE FOLDER

The source is a GeoTIFF, whose fourth band is used, or `generated` for a million cells of rough terrain with noise.
"""

import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from measure import emit
from numpy.typing import NDArray
from rasterio.fill import fillnodata


def field(seed: int, shape: tuple[int, int], cells: float, power: float) -> NDArray[np.float64]:
    """A field of unit variance whose spectrum falls by this power below a scale of some cells."""
    down, across = np.meshgrid(*(np.fft.fftfreq(2 * side) for side in shape), indexing="ij")
    amplitudes = (1 + (2 * np.pi * cells) ** 2 * (down**2 + across**2)) ** (-power / 4)
    noise = np.random.default_rng(seed).normal(size=amplitudes.shape)
    values = np.fft.ifft2(amplitudes * np.fft.fft2(noise)).real[: shape[0], : shape[1]]
    return np.asarray((values - values.mean()) / values.std(), np.float64)


def main(step: str, source: str, folder: Path) -> None:
    if source == "generated":
        truth = 20 + 5 * field(0, (1000, 1000), 80, 3.4) + np.random.default_rng(1).normal(0, 0.2, (1000, 1000))
    else:
        with rasterio.open(source) as raster:
            truth = raster.read(4).astype(np.float64)
    height, width = truth.shape
    cover = field(2, (height, width), width / 60, 5)
    is_cloud = cover > np.quantile(cover, 0.8)
    if step == "make":
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 4e5, 0, -30, 5e6)}
        form = {"dtype": "float32", "nodata": -9999, "tiled": True, "compress": "deflate"}
        with rasterio.open(folder / "cloudy.tif", "w", "GTiff", width, height, 1, **place, **form) as raster:
            raster.write(np.where(is_cloud, -9999, truth), 1)
        emit(job=f"{Path(source).stem}, {width} × {height} cells")
        return
    with rasterio.open(folder / "map.tif") as raster:
        errors, stds = (raster.read(1) - truth)[is_cloud], raster.read(3)[is_cloud]
    emit(method="dualgp --auto", rmse=np.sqrt(np.mean(errors**2)), coverage=100 * np.mean(abs(errors) < 1.96 * stds))
    start = time.perf_counter()
    filled = fillnodata(np.where(is_cloud, 0, truth), ~is_cloud, max_search_distance=width)
    seconds = time.perf_counter() - start
    emit(method="GDAL's fillnodata", seconds=seconds, rmse=np.sqrt(np.mean((filled - truth)[is_cloud] ** 2)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
