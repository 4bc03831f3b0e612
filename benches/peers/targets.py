"""Classes and skewed prices, with dualgp's estimators beside scikit-learn's: targets.py [FOLDER]."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import best_seconds, emit
from sklearn import gaussian_process
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict, train_test_split

import dualgp


def classes() -> None:
    generator = np.random.default_rng(0)
    x = generator.random((2000, 4))
    y = generator.random(2000) < 1 / (1 + np.exp(-3 * np.sin(4 * x[:, 0]) * x[:, 1]))
    kernel = 2.0 * gaussian_process.kernels.Matern(0.7, nu=1.5)
    theirs = gaussian_process.GaussianProcessClassifier(kernel, optimizer=None)
    seconds = best_seconds(lambda: theirs.fit(x, y))
    emit(problem="2,000 classes", method="scikit-learn", seconds=seconds)
    for samples in (0, 64):
        ours = dualgp.GaussianProcessClassifier(lengthscale=0.7, signal_variance=2, prior_mean=0, n_samples=samples)
        seconds = best_seconds(lambda ours=ours: ours.fit(x, y))  # type: ignore[misc]
        gap = np.abs(ours.predict_proba(x) - theirs.predict_proba(x)).max()
        emit(
            problem="2,000 classes",
            method=f"dualgp, {samples} samples",
            seconds=seconds,
            figure="largest gap in probability",
            value=gap,
        )


def wine(folder: Path, seed: int) -> None:
    table = pd.read_csv(folder / "winequality-white.csv", sep=";")
    good = table.pop("quality") >= 7
    x, queries, y, truth = train_test_split(table, good, test_size=0.2, random_state=seed)
    for name, model in [("dualgp", dualgp.GaussianProcessClassifier()), ("boosting", HistGradientBoostingClassifier())]:
        start = time.perf_counter()
        loss = log_loss(truth, model.fit(x, y).predict_proba(queries))
        emit(
            problem=f"wine, split {seed}",
            method=name,
            seconds=time.perf_counter() - start,
            figure="log loss",
            value=loss,
        )


def housing(folder: Path, seed: int) -> None:
    table = pd.read_csv(folder / "california_housing.csv").dropna().astype({"ocean_proximity": "category"})
    price = table.pop("median_house_value").to_numpy(float)
    x, queries, y, truth = train_test_split(table, price, test_size=0.2, random_state=seed)

    def report(method: str, figure: str, value: Any) -> None:
        emit(
            problem=f"housing, split {seed}",
            method=method,
            seconds=time.perf_counter() - start,
            figure=figure,
            value=value,
        )

    scales: list[Any] = [("boosting", np.asarray, 0.0), ("boosting on the logarithm", np.log, np.log(truth))]
    for name, forward, slope in scales:
        start, trees = time.perf_counter(), HistGradientBoostingRegressor(max_iter=500)
        variance = np.mean((cross_val_predict(trees, x, forward(y), cv=3) - forward(y)) ** 2)
        errors = trees.fit(x, forward(y)).predict(queries) - forward(truth)
        report(name, "NLL", np.mean(0.5 * errors**2 / variance + 0.5 * np.log(2 * np.pi * variance) + slope))
    start = time.perf_counter()
    model = dualgp.GaussianProcessRegressor(target_transform="auto", noise="varying").fit(x, y)
    report("dualgp", "NLL", model.evaluate(queries, truth)["nll"])
    low, high = model.predict_quantiles(queries, [0.025, 0.975]).T
    fifths = np.array_split(((low <= truth) & (truth <= high))[np.argsort(model.predict(queries))], 5)
    report("dualgp", "coverage by fifths", " ".join(f"{100 * fifth.mean():.1f}" for fifth in fifths))


if __name__ == "__main__":
    classes()
    for path in sys.argv[1:]:
        for split in range(3):
            wine(Path(path), split)
        housing(Path(path), 0)
