"""The peers of the series suite: forecasts.py celerite2|statsforecast|prophet FILE ARGUMENT…"""

import json
import logging
import sys
import time

import numpy as np
import pandas as pd
from measure import best_seconds, emit


def likelihood(path: str, terms: str) -> None:
    """The file has t and y. Each term is a variance with a lengthscale, or with a period and a quality."""
    import celerite2
    from celerite2.terms import RealTerm, SHOTerm, TermSum

    t, y = np.fromfile(path).reshape(2, -1)

    def evaluate() -> float:
        parts = [
            SHOTerm(sigma=variance**0.5, rho=scale, Q=rest[0]) if rest else RealTerm(a=variance, c=1 / scale)
            for variance, scale, *rest in json.loads(terms)
        ]
        process = celerite2.GaussianProcess(TermSum(*parts))
        process.compute(t, diag=0.01, check_sorted=False)
        return float(process.log_likelihood(y))

    emit(value=evaluate(), seconds=best_seconds(evaluate))


def classics(path: str, season: str, horizon: str) -> None:
    """The file has series, date and value. It gives each series' mean and 95% interval, on all cores."""
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS, Theta

    rows = pd.read_csv(path)
    rows = pd.DataFrame(
        {"unique_id": pd.factorize(rows["series"])[0], "ds": rows.groupby("series").cumcount(), "y": rows["value"]}
    )
    for model in (AutoETS(season_length=int(season)), Theta(season_length=int(season))):
        start = time.perf_counter()
        found = StatsForecast([model], freq=1, n_jobs=-1).forecast(df=rows, h=int(horizon), level=[95])
        seconds = time.perf_counter() - start
        columns = [found[model.alias + ending].tolist() for ending in ("", "-lo-95", "-hi-95")]
        emit(method=model.alias, seconds=seconds, columns=columns)


def prophet(path: str, zone: str) -> None:
    """The file has a time, a value that is empty in the future, and any features. Seasons follow the zone."""
    from prophet import Prophet

    logging.disable(logging.WARNING)
    rows = pd.read_csv(path)
    rows.columns = pd.Index(["ds", "y", *rows.columns[2:]])
    rows["ds"] = pd.to_datetime(rows["ds"], utc=True).dt.tz_convert(zone).dt.tz_localize(None)
    start = time.perf_counter()
    model = Prophet(interval_width=0.95)
    for name in rows.columns[2:]:
        rows[name] = rows[name].astype(float)
        model.add_regressor(name)
    future = rows[rows["y"].isna()]
    # Prophet sorts its rows, which an hour that comes twice puts out of order.
    found = model.fit(rows.dropna()).predict(future).iloc[np.argsort(np.argsort(future["ds"], kind="stable"))]
    columns = [found[name].tolist() for name in ("yhat", "yhat_lower", "yhat_upper")]
    emit(method="Prophet", seconds=time.perf_counter() - start, columns=columns)


if __name__ == "__main__":
    if sys.argv[1] == "celerite2":
        likelihood(*sys.argv[2:])
    elif sys.argv[1] == "statsforecast":
        classics(*sys.argv[2:])
    else:
        prophet(*sys.argv[2:])
