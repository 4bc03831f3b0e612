"""Correlated targets and emulators through the estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from dualgp import GaussianProcessRegressor
from dualgp.kernels import coregion, matern52


@pytest.fixture
def opposed():
    x = np.linspace(0, 6, 60)
    noise = np.random.default_rng(0).normal(size=(2, 60))
    y = pd.DataFrame({"a": np.sin(3 * x) + 0.03 * noise[0], "b": 9 - 4 * np.sin(3 * x) + 0.1 * noise[1]})
    y.loc[20:40, "a"] = np.nan
    return pd.DataFrame({"x": x}), y


def test_correlated_targets_fill_a_gap_and_survive_pickles_and_files(opposed, tmp_path):
    X, y = opposed
    fitted = GaussianProcessRegressor(correlate_targets=True).fit(X, y)
    fitted.save(tmp_path / "model")
    queries = pd.DataFrame({"x": [2.6, 7.0]})
    for model in fitted, pickle.loads(pickle.dumps(fitted)), GaussianProcessRegressor.load(tmp_path / "model"):
        mean, std = model.predict(queries, return_std=True)
        assert abs(mean[0, 0] - np.sin(7.8)) < 0.1 and model.target_correlation_[0, 1] < -0.95
        joint = model.predict_joint_covariance(queries)
        assert_allclose(np.einsum("iaia->ia", joint), std**2, rtol=1e-5)
        assert joint[1, 0, 1, 1] < 0 and clone(model).correlate_targets
    assert GaussianProcessRegressor().fit(X, y).target_correlation_ is None


def test_a_coregion_leaf_relates_the_levels_of_a_long_table(opposed):
    long = pd.concat(opposed, axis=1).assign(b=lambda wide: (wide.b - 9) / 4).melt("x", var_name="kind").dropna()
    model = GaussianProcessRegressor(matern52() * coregion("kind", rank=1)).fit(long[["x", "kind"]], long.value)
    assert_allclose(model.predict(pd.DataFrame({"x": [2.6], "kind": ["a"]})), np.sin(7.8), atol=0.1)


@pytest.mark.parametrize("form", ["array", "names", "frame"])
def test_gradients_come_as_an_array_or_by_name(form):
    X = pd.DataFrame(np.random.default_rng(0).random((12, 2)), columns=["u", "v"])
    y, slopes = X.u**2 + X.v, pd.DataFrame({"v": np.r_[np.ones(6), np.full(6, np.nan)], "u": 2 * X.u})
    convert = {"array": lambda part: part[["u", "v"]].to_numpy(), "names": dict, "frame": pd.DataFrame}[form]
    model = GaussianProcessRegressor().fit(X[:8], y[:8], gradient=convert(slopes[:8]))
    model.update(X[8:], y[8:], gradient=convert(slopes[8:]))
    assert_allclose(model.predict_gradient(X), np.c_[2 * X.u, np.ones(12)], atol=0.01)
    assert model.predict_std_gradient(X).shape == (12, 2)
    indices = pd.DataFrame(model.sobol([(0, 1), (0, 1)])).set_index("input")
    assert_allclose(indices["first"], [48 / 93, 45 / 93], atol=0.01)
    assert model.sobol({"u": 0.5})["input"] == ["v"]
    with pytest.raises(ValueError, match="a column for each input"):
        GaussianProcessRegressor().fit(X, y, gradient=np.ones(12))


def test_a_fidelity_is_a_name_or_a_position():
    x = np.r_[np.arange(20.0), np.arange(0, 20, 4)]
    X = pd.DataFrame({"x": x, "mesh": np.repeat([16, 64], [20, 5])})
    y = np.where(X.mesh == 16, np.sin(x / 3), 5 + 2 * np.sin(x / 3))
    by_name = GaussianProcessRegressor(fidelity="mesh").fit(X, y).predict(pd.DataFrame({"x": [6.0]}))
    by_position = GaussianProcessRegressor(fidelity=1).fit(X.to_numpy(), y).predict([[6.0, 64]])
    assert_allclose(np.r_[by_name, by_position], 5 + 2 * np.sin(2), atol=0.01)
