"""Forecasts of frames, local clocks, and the log likelihood as a function."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import dualgp
from dualgp.kernels import sho, walk


def stores():
    months = pd.date_range("2018-01-01", periods=48, freq="MS")
    units = 100 + 20 * np.sin(np.arange(48) * np.pi / 6) + np.random.default_rng(0).normal(size=48)
    return pd.concat([pd.DataFrame({"store": store, "month": months, "units": store * units}) for store in (7, 3)])


def test_a_forecast_keeps_the_kind_of_frame_and_of_its_columns(tmp_path):
    frame, options = stores(), {"time": "month", "target": "units", "horizon": 4, "series": "store"}
    found = dualgp.forecast(frame, **options, quantiles=[0.1], plot=tmp_path / "f.png")
    assert list(found.columns) == ["store", "month", "mean", "observed_std", "q_0.1"]
    assert found["store"].tolist() == [7] * 4 + [3] * 4 and found["month"].dtype == frame["month"].dtype
    assert found["month"][3] == pd.Timestamp("2022-04-01") and found["mean"][3] == pytest.approx(840, rel=0.02)
    assert "1 month" in found.attrs["notes"][0]
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    for other, last in [
        (frame.set_index(["store", "month"]), pd.Timestamp("2022-04-01")),
        (frame.assign(month=frame["month"].dt.to_period("M")), pd.Period("2022-04")),
        (frame.assign(month=frame["month"].dt.strftime("%Y %b")), "2022 Apr"),
        (frame.assign(month=frame["month"].dt.tz_localize("Asia/Tokyo")), pd.Timestamp("2022-04-01", tz="Asia/Tokyo")),
        (pl.from_pandas(frame).with_columns(pl.col("month").dt.date()), pd.Timestamp("2022-04-01").date()),
    ]:
        again = dualgp.forecast(other, **options)
        assert type(again) is type(other) and again["month"][3] == last
        np.testing.assert_allclose(again["mean"], found["mean"], rtol=1e-6)
    scores = dualgp.forecast(frame, **options, backtest=3)
    assert scores["origins"].tolist() == [3, 3] and (scores["mase"] < scores["naive_mase"]).all()


def test_a_bad_series_warns_and_bad_options_raise():
    frame = stores()
    frame.loc[frame["store"] == 3, "units"] = np.nan
    with pytest.warns(RuntimeWarning) as caught:
        found = dualgp.forecast(frame, time="month", target="units", horizon="3mo", series="store")
    assert len(found) == 3 and "'3' has no forecast" in str(caught[0].message)
    with pytest.raises(ValueError, match="series"):
        dualgp.forecast(stores(), time="month", target="units", horizon=2)
    with pytest.raises(ValueError, match="'month'"):
        dualgp.forecast(frame, time="day", target="units", horizon=2)


def test_seasons_follow_the_clock_of_aware_and_naive_times():
    times = pd.date_range("2024-03-24", periods=24 * 6, freq="h", tz="Europe/Berlin")
    y = np.where((times.hour >= 8) & (times.hour < 16), 20.0, 10.0) + np.random.default_rng(0).normal(0, 0.02, 144)
    query = pd.DatetimeIndex(["2024-04-02 07:00", "2024-04-02 08:00"], tz="Europe/Berlin")
    model = dualgp.GaussianProcessRegressor("periodic(period=1d)", time_zone="Europe/Berlin", n_samples=0)
    for train in (times, times.tz_localize(None)):
        model.fit(pd.DataFrame({"t": train}), y)
        for at in (query, query.tz_localize(None), query.tz_convert("UTC")):
            np.testing.assert_allclose(model.predict(pd.DataFrame({"t": at})), [10, 20], atol=0.1)
    found = dualgp.forecast(pd.DataFrame({"t": times, "y": y}), time="t", target="y", horizon="4d").set_index("t")
    np.testing.assert_allclose(found.loc[query, "mean"], [10, 20], atol=0.5)


def test_a_log_likelihood_is_that_of_scipy_and_serves_an_optimiser():
    generator = np.random.default_rng(1)
    t, noise = generator.uniform(0, 30, 300), generator.uniform(0.01, 0.1, 300)
    lags, since = np.abs(t - t[:, None]), t - t.min()
    damping, frequency = np.pi / 10, np.pi * np.sqrt(1 - 1 / 100)
    ringing = np.exp(-damping * lags) * (np.cos(frequency * lags) + damping / frequency * np.sin(frequency * lags))
    normal = multivariate_normal(cov=1.5 * ringing + 0.1 * np.minimum(since, since[:, None]) + np.diag(noise))
    y = normal.rvs(random_state=generator)
    likelihood = pickle.loads(pickle.dumps(dualgp.LogLikelihood(sho() + walk(), t, noise_variance=noise, prior_mean=0)))
    truth = {"sho_1.period": 2.0, "sho_1.quality": 5.0, "sho_1.variance": 1.5, "walk_2.variance": 0.1}
    assert likelihood.names == list(truth)
    assert likelihood(truth, y) == pytest.approx(normal.logpdf(y), rel=1e-10) and likelihood.is_exact
    start = np.array(list(truth.values()))
    np.testing.assert_allclose(likelihood.with_gradient(start, y)[2], -np.linalg.solve(normal.cov, y), atol=1e-8)

    def loss(logs):
        value, gradient, _ = likelihood.with_gradient(np.exp(logs), y)
        return -value, -gradient * np.exp(logs)

    best = minimize(loss, np.log(start), jac=True)
    assert np.exp(best.x[0]) == pytest.approx(2, rel=0.15) and np.abs(best.jac).max() < 1e-3
    assert likelihood(-start, y) == -np.inf


def test_an_estimate_says_so():
    X = np.random.default_rng(2).uniform(size=(4200, 2))
    likelihood = dualgp.LogLikelihood("matern32(lengthscale=0.3, variance=1)", X, prior_mean=0)
    with pytest.warns(RuntimeWarning, match="estimate"):
        likelihood([0.1], X[:, 0])
    assert likelihood.is_exact is False
