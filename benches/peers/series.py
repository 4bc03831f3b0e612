"""A peer's fit to a time series from CSV files: series.py FOLDER sklearn|gpboost."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from measure import emit


def forecast_co2(train: Any, test: Any) -> None:
    """With the same kernel as dualgp's, from a start near the answer."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern, WhiteKernel

    kernel = 50**2 * RBF(50) + 2**2 * RBF(100) * ExpSineSquared(1, 1) + 0.5**2 * Matern(1, nu=1.5) + WhiteKernel(0.05)
    start = time.perf_counter()
    level = train[:, 1].mean()
    model = GaussianProcessRegressor(kernel).fit(train[:, :1], train[:, 1] - level)
    errors = model.predict(test[:, :1], return_std=True)[0] + level - test[:, 1]
    seconds = time.perf_counter() - start
    likelihood = model.log_marginal_likelihood_value_
    emit(method="scikit-learn", rmse=np.sqrt(np.mean(errors**2)), log_likelihood=likelihood, seconds=seconds)


def fill_weeks(train: Any, test: Any) -> None:
    """A Matérn process in days, beside daily and yearly harmonics."""
    import gpboost

    # GPBoost misreads a column that is not contiguous.
    train, test = np.asfortranarray(train), np.asfortranarray(test)

    def harmonics(days: Any, count: int) -> Any:
        angles = 2 * np.pi * days[:, None] * np.outer([1, 1 / 365.25], np.arange(1, count + 1)).ravel()
        return np.column_stack([np.ones(len(days)), np.cos(angles), np.sin(angles)])

    for count, shape in [(1, 0.5), (2, 0.5), (1, 1.5), (2, 1.5)]:
        start = time.perf_counter()
        model = gpboost.GPModel(gp_coords=train[:, 0], cov_function="matern", cov_fct_shape=shape, gp_approx="vecchia")
        model.fit(y=train[:, 1], X=harmonics(train[:, 0], count))
        found = model.predict(gp_coords_pred=test[:, 0], X_pred=harmonics(test[:, 0], count), predict_var=True)
        rmse = np.sqrt(np.mean((found["mu"] - test[:, 1]) ** 2))
        emit(method=f"GPBoost, {count} harmonics, Matern {shape}", rmse=rmse, seconds=time.perf_counter() - start)


if __name__ == "__main__":
    tables = (np.loadtxt(Path(sys.argv[1]) / f"{name}.csv", delimiter=",") for name in ("train", "test"))
    {"sklearn": forecast_co2, "gpboost": fill_weeks}[sys.argv[2]](*tables)
