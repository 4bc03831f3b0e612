"""CatBoost and scikit-learn's boosting at their defaults on one table: tables.py NAME SPLIT OUT [FOLDER].

It writes the split to OUT as NAME-SPLIT-train.csv and NAME-SPLIT-test.csv, with the target last, for dualgp to read.
"""

import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
from measure import emit
from scipy.stats import norm
from sklearn import datasets, ensemble
from sklearn.metrics import log_loss

MOST_ROWS = 12_000
# The file, the target, and the columns that are no inputs.
FILES = {
    "insurance": ("tables/insurance.csv.gz", "charges", ""),
    "concrete": ("tables/concrete.csv.gz", "strength", ""),
    "ames": ("tables/ames.csv.gz", "price", "rownames Order PID"),
    "diamonds": ("tables/diamonds.csv.gz", "price", ""),
    "titanic": ("tables/titanic.csv.gz", "survived", "alive"),
    "churn": ("tables/churn.csv.gz", "churn", "rownames"),
    "california": ("raw/california_housing.csv", "median_house_value", ""),
    "auto": ("ISLP/data/Auto.csv", "mpg", ""),
    "bikeshare": ("ISLP/data/Bikeshare.csv", "bikers", "casual registered"),
    "boston": ("ISLP/data/Boston.csv", "medv", ""),
    "caravan": ("ISLP/data/Caravan.csv", "Purchase", ""),
    "carseats": ("ISLP/data/Carseats.csv", "Sales", ""),
    "college": ("ISLP/data/College.csv", "Outstate", ""),
    "credit": ("ISLP/data/Credit.csv", "Balance", "ID"),
    "default": ("ISLP/data/Default.csv", "default", ""),
    "hitters": ("ISLP/data/Hitters.csv", "Salary", ""),
    "juice": ("ISLP/data/OJ.csv", "Purchase", ""),
    "wage": ("ISLP/data/Wage.csv", "wage", "logwage"),
    "fair": ("statsmodels/datasets/fair/fair.csv", "affairs", ""),
}


def read(name: str, folder: Path) -> pd.DataFrame:
    """The table, with its target last."""
    if name in ("diabetes", "breast_cancer"):
        return getattr(datasets, f"load_{name}")(as_frame=True).frame
    if name == "abalone":
        return pd.read_csv(folder / "tables/abalone.csv.gz", header=None).add_prefix("column ")
    if name == "taxis":
        table = pd.read_csv(folder / "tables/taxis.csv.gz", parse_dates=["pickup", "dropoff"])
        minutes = (table.pop("dropoff") - table["pickup"]).dt.total_seconds() / 60
        return table.drop(columns=["fare", "tip", "total"]).assign(minutes=minutes)
    if name == "insteval":
        table = pd.read_csv(folder / "tables/insteval.csv.gz").drop(columns="rownames")
        return table.assign(**{column: column + table[column].astype(str) for column in ("s", "d", "dept")})
    path, target, ignored = FILES[name]
    package = None if path.startswith(("tables", "raw")) else find_spec(path.split("/")[0])
    root = Path(package.origin).parents[1] if package and package.origin else folder
    table = pd.read_csv(root / path).drop(columns=ignored.split()).dropna(subset=target)
    return table[[*table.columns.drop(target), target]]


def of_normal(errors: Any, std: Any) -> dict[str, float]:
    """The scores of normal distributions about a prediction."""
    z = errors / std
    crps = std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    return {"error": np.sqrt(np.mean(errors**2)), "crps": np.mean(crps)}


def boost(name: str, train: pd.DataFrame, test: pd.DataFrame) -> None:
    whole = pd.concat([train, test])
    y = whole.pop(whole.columns[-1])
    is_class = y.nunique() == 2
    y = (y == y.max() if is_class else y).to_numpy(float)
    for column in whole.select_dtypes("datetime"):
        whole[column] = (whole[column] - whole[column].min()).dt.total_seconds()
    words = list(whole.select_dtypes(exclude=["number", "bool"]))
    whole[words] = whole[words].fillna("")
    # scikit-learn takes categories of up to 255 levels, so others are numbered.
    coded = whole.astype(dict.fromkeys(words, "category"))
    coded = coded.assign(**{word: coded[word].cat.codes for word in words if coded[word].nunique() > 255})
    kind = "Classifier" if is_class else "Regressor"
    quiet = {"verbose": False, "allow_writing_files": False}
    peers: list[tuple[str, Callable[[], Any], pd.DataFrame]] = [
        ("CatBoost", lambda: getattr(catboost, f"CatBoost{kind}")(cat_features=words, **quiet), whole),
        ("HistGradientBoosting", lambda: getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0), coded),
    ]
    rows, truth = len(train), y[len(train) :]
    for method, make, x in peers:
        start = time.perf_counter()
        model = make().fit(x[:rows], y[:rows])
        found = model.predict_proba(x[rows:])[:, 1] if is_class else model.predict(x[rows:])
        seconds = time.perf_counter() - start
        # Boosting gives no std, so it is granted the RMSE that it turns out to have.
        errors = found - truth
        scores = {"error": log_loss(truth, found)} if is_class else of_normal(errors, np.sqrt(np.mean(errors**2)))
        emit(method=method, seconds=seconds, **scores)
    if name == "insteval" and find_spec("gpboost"):
        import gpboost

        groups, fixed = whole[words].to_numpy(str), whole.drop(columns=words).assign(level=1).to_numpy(float)
        start = time.perf_counter()
        mixed = gpboost.GPModel(group_data=groups[:rows]).fit(y[:rows], X=fixed[:rows])
        found = mixed.predict(group_data_pred=groups[rows:], X_pred=fixed[rows:], predict_var=True)
        emit(
            method="GPBoost", seconds=time.perf_counter() - start, **of_normal(found["mu"] - truth, found["var"] ** 0.5)
        )


if __name__ == "__main__":
    name, split, out, *given = sys.argv[1:]
    table = read(name, Path(*given)).sample(frac=1, random_state=int(split))
    test, train = table[: len(table) // 4], table[len(table) // 4 :]
    if name == "insteval":
        train, test = train[:MOST_ROWS], test[: MOST_ROWS // 3]
    for part, rows in [("train", train), ("test", test)]:
        rows.to_csv(Path(out) / f"{name}-{split}-{part}.csv", index=False)
    boost(name, train, test)
