"""Sums, products, trends and validation, against scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import gaussian_process
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

import dualgp
from dualgp import GaussianProcessRegressor
from dualgp.kernels import categorical, linear, matern12, matern52, periodic, rbf, rq

PAIRS = [
    (periodic(period=1.3, lengthscale=0.8, variance=2), 2 * sk.ExpSineSquared(0.8, 1.3)),
    (rq(lengthscale=0.7, shape=0.4, variance=2), 2 * sk.RationalQuadratic(0.7, 0.4)),
    (linear(0, variance=0.3), 0.3 * sk.DotProduct(0)),
    (
        rbf(lengthscale=4, variance=3)
        + rbf(lengthscale=6, variance=2) * periodic(period=1.3, lengthscale=1, variance=0.5),
        3 * sk.RBF(4) + sk.RBF(6) * sk.ExpSineSquared(1, 1.3),
    ),
    (
        (matern12(lengthscale=2, variance=1) + linear(variance=0.1)) * matern52(lengthscale=3, variance=2),
        (sk.Matern(2, nu=0.5) + 0.1 * sk.DotProduct(0)) * 2 * sk.Matern(3, nu=2.5),
    ),
]


def series(rows=80):
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 8, (rows, 1))
    return x, np.sin(2 * np.pi * x[:, 0] / 1.3) + 0.3 * x[:, 0] + 0.1 * generator.standard_normal(rows)


@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=str)
def test_posterior_and_likelihood_are_scikit_learns(ours, theirs):
    x, y = series()
    queries = np.linspace(-1, 9, 21)[:, None]
    peer = gaussian_process.GaussianProcessRegressor(theirs, alpha=0.01, optimizer=None).fit(x, y)
    model = clone(GaussianProcessRegressor(ours, noise_variance=0.01, prior_mean=0, n_samples=2)).fit(x, y)
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(
        model.predict(queries, return_std=True), peer.predict(queries, return_std=True), atol=1e-7
    )
    assert model.log_marginal_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-6)
    np.testing.assert_allclose(model.predict_components(queries).sum(1), peer.predict(queries), atol=1e-7)


def test_learning_from_no_start_reaches_what_scikit_learn_does_from_the_truth():
    x, y = series()
    theirs = 1 * sk.RBF(10) + 1 * sk.ExpSineSquared(2, 1.3) + sk.WhiteKernel(0.01)
    peer = gaussian_process.GaussianProcessRegressor(theirs).fit(x, y)
    model = GaussianProcessRegressor("rbf + periodic", prior_mean=0, no_priors=True, n_samples=0).fit(x, y)
    assert model.log_marginal_likelihood_ > peer.log_marginal_likelihood_value_ - 0.05


def test_a_frame_names_its_columns_and_a_saved_model_keeps_its_options(tmp_path):
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"lon": generator.uniform(-180, 180, 90), "lat": generator.uniform(-80, 80, 90)})
    frame["depth `m`"] = generator.choice([0.5, 2.5, 10], 90)
    y = np.cos(np.radians(frame["lon"])) + (frame["depth `m`"] == 2.5)
    kernel = matern52("lon", "lat", lengthscale=[(500, 9e4), None]) + categorical("depth `m`")
    model = GaussianProcessRegressor(kernel, sphere=("lon", "lat"), trend="constant", n_samples=2).fit(frame, y)
    model.save(tmp_path / "m.dgp")
    loaded = GaussianProcessRegressor.load(tmp_path / "m.dgp")
    assert (loaded.trend, loaded.sphere, loaded.kernel_) == ("constant", ["lon", "lat"], model.kernel_)
    np.testing.assert_allclose(clone(loaded).fit(frame, y).predict(frame), model.predict(frame), atol=1e-9)
    shares = loaded.predict_components(frame)
    np.testing.assert_allclose(shares.sum(1) + loaded.predict_trend(frame), model.predict(frame), atol=1e-6)
    assert np.corrcoef(shares[:, 1], frame["depth `m`"] == 2.5)[0, 1] > 0.99
    assert "mean_2" in dualgp.plot(loaded, components=True, inputs="lon").svg


def test_a_frame_of_bytes_names_its_columns_too():
    frame = pd.DataFrame(np.random.default_rng(2).integers(0, 3, (30, 3)), columns=list("abc")).astype(np.uint8)
    model = GaussianProcessRegressor("minmax(a..b) + rbf(c)", n_samples=0).fit(frame, frame.sum(axis=1))
    assert model.kernel_.startswith("minmax(a..b, variance=")


def test_validate_leaves_each_row_out_with_its_own_noise():
    x, y = series(25)
    noise = np.linspace(0.01, 0.2, 25)
    found = GaussianProcessRegressor(PAIRS[3][0], prior_mean=0).fit(x, y, noise).validate()
    inverse = np.linalg.inv(PAIRS[3][1](x) + np.diag(noise))
    np.testing.assert_allclose(found["mean"], y - inverse @ y / np.diag(inverse), atol=1e-8)
    np.testing.assert_allclose(found["observed_std"], np.diag(inverse) ** -0.5, atol=1e-8)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((found["mean"] - y) ** 2)))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"kernel": "rbf + + rq"}, "character 7"),
        ({"kernel": sk.RBF()}, "dualgp.kernels"),
        ({"kernel": "auto", "lengthscale": 1}, "whole kernel"),
        ({"trend": "cubic"}, "no trend 'cubic'"),
        ({"sphere": "lon"}, "two columns"),
    ],
)
def test_a_bad_option_names_its_cause(parameters, cause):
    with pytest.raises(ValueError, match=cause):
        GaussianProcessRegressor(**parameters).fit(*series())
