import pickle

import numpy as np
import pandas as pd
import pytest
from test_estimator import GIVEN, PEER_KERNEL, wavy

import dualgp
from dualgp import GaussianProcessClassifier, GaussianProcessRegressor


def expectation_propagation(K, signs):
    """The latent means and variances at the rows, by dense algebra and Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    precision, shift = np.zeros((2, len(K)))
    for _ in range(30):
        covariance = np.linalg.solve(np.eye(len(K)) + K * precision, K)
        mean, variance = covariance @ shift, np.diag(covariance)
        cavity = 1 / (1 / variance - precision)
        centre = cavity * (mean / variance - shift)
        f = centre[:, None] + np.sqrt(cavity)[:, None] * nodes
        mass = weights / (1 + np.exp(-signs[:, None] * f))
        first, second = (np.average(f**power, 1, mass) for power in (1, 2))
        precision += 0.7 * (1 / (second - first**2) - 1 / variance)
        shift += 0.7 * (first / (second - first**2) - mean / variance)
    return mean, variance


@pytest.mark.parametrize("rows", [40, 900])
def test_the_classifier_matches_dense_expectation_propagation(rows):
    X, y = wavy(rows)
    is_low = y + np.random.default_rng(0).normal(0, 0.5, rows) < np.median(y)
    ours = GaussianProcessClassifier(**GIVEN).fit(X, np.where(is_low, "low", "high"))
    expected = expectation_propagation(PEER_KERNEL(X), 2.0 * is_low - 1)
    np.testing.assert_allclose(ours.latent_mean_and_variance(X), expected, atol=1e-3)


def test_several_classes_in_a_frame():
    X, _ = wavy(150)
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0.5, "p", "q")})
    labels = np.where(frame["kind"] == "p", "one", np.where(frame["a"] > 0.5, "two", "three"))
    model = pickle.loads(pickle.dumps(GaussianProcessClassifier().fit(frame[:140], labels[:140])))
    assert model.update(frame[140:], labels[140:]).score(frame, labels) > 0.95
    with pytest.raises(ValueError, match="new class"):
        model.update(frame[:1], ["four"])


def test_several_targets_are_what_each_is_alone(tmp_path):
    (X, y), (queries, _) = wavy(80), wavy(5, 1)
    Y = pd.DataFrame({"a": y, "b": np.where(np.arange(80) % 4, y**2, np.nan)})
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.1).fit(X, Y)
    kept = Y["b"].notna().to_numpy()
    alone = GaussianProcessRegressor(**GIVEN, noise_variance=0.1).fit(X[kept], Y["b"][kept])
    model.save(tmp_path / "m.dgp")
    for fitted in (model, GaussianProcessRegressor.load(tmp_path / "m.dgp")):
        for option in ("return_std", "return_cov"):
            for found, expected in zip(
                fitted.predict(queries, **{option: True}), alone.predict(queries, **{option: True}), strict=True
            ):
                np.testing.assert_allclose(found[..., 1], expected, atol=1e-9)
    assert model.sample_y(queries, 3).shape == (5, 2, 3)
    assert model.validate()["b"]["rmse"] == pytest.approx(alone.validate()["rmse"])
    assert model.evaluate(X, Y)["b"]["rows"] == 60
    assert "<svg" in dualgp.plot(model, target="b").svg


def test_quantiles_exposures_and_outliers():
    X, y = wavy(200)
    model = GaussianProcessRegressor(target_transform="log").fit(X, np.exp(y))
    np.testing.assert_allclose(model.predict_quantiles(X, [0.5])[:, 0], np.exp(model.latent().predict(X)))
    hours = np.linspace(1, 50, 200)
    counts = np.random.default_rng(0).poisson(hours * np.exp(y))
    model = GaussianProcessRegressor(likelihood="poisson").fit(X, counts, exposure=hours)
    np.testing.assert_allclose(model.predict(X, exposure=hours), hours * model.predict(X))
    assert model.evaluate(X, counts, exposure=hours)["deviance"] < 1.5
    y[17] += 50
    assert 17 in GaussianProcessRegressor(likelihood="student-t").fit(X, y).outliers_


def test_hyperparameters_have_names_and_advice_names_keywords():
    x = np.linspace(0, 10, 40)[:, None]
    model = GaussianProcessRegressor("matern32").fit(x, np.sin(x[:, 0]) > 0)
    assert model.hyperparameters_ == {
        "lengthscale[column_1]": model.lengthscale_[0],
        "signal_variance": model.signal_variance_,
        "noise_variance": model.noise_variance_,
        "prior_mean": model.prior_mean_,
    }
    assert any('`likelihood="bernoulli"`' in note for note in model.report_["notes"])


def test_a_frame_of_targets_is_matched_by_name():
    x = np.linspace(0, 10, 40)[:, None]
    y = pd.DataFrame({"small": np.sin(x[:, 0]), "large": 100 + 10 * np.cos(x[:, 0])})
    model, swapped = GaussianProcessRegressor().fit(x[::2], y[::2]), y[["large", "small"]]
    assert model.evaluate(x, swapped) == model.evaluate(x, y)
    assert model.update(x[1::2], swapped[1::2]).evaluate(x, y)["small"]["rmse"] < 0.01
    with pytest.raises(ValueError, match="the model's targets are"):
        model.evaluate(x, swapped.rename(columns={"small": "other"}))


def test_advice_to_transform_can_be_followed():
    generator = np.random.default_rng(0)
    x = generator.random((400, 1))
    y = np.exp(2 * np.sin(6 * x[:, 0]) + 0.4 * generator.standard_normal(400))
    (note,) = GaussianProcessRegressor().fit(x, y).report_["notes"]
    keyword, value = note.split("`")[1].split("=")
    assert GaussianProcessRegressor(**{keyword: value.strip('"')}).fit(x, y).target_transform_ == "log"


def test_auto_chooses_what_is_not_given_and_a_poor_model_warns():
    generator = np.random.default_rng(0)
    x = generator.random((300, 1))
    y = np.exp(2 * np.sin(6 * x[:, 0]) + 0.4 * generator.standard_normal(300))
    model = GaussianProcessRegressor("rbf", auto=True).fit(x, y)
    assert (model.target_transform_, model.kernel_) == ("log", "rbf")
    scores = model.report_["validation"]
    assert scores["nll"] == pytest.approx(model.validate()["nll"]) and scores["nll"] < scores["baseline_nll"]
    assert 0 < model.hyperparameter_stds_["noise_variance"] < 0.2 * model.noise_variance_
    with pytest.warns(RuntimeWarning, match="constant"):
        GaussianProcessRegressor().fit(x, generator.standard_normal(300))


def test_an_extra_noise_a_shared_lengthscale_and_a_dispersion_are_learned():
    X, y = wavy(300)
    generator = np.random.default_rng(1)
    model = GaussianProcessRegressor(lengthscale="shared", extra_noise_variance="auto")
    model.fit(X, y + generator.normal(0, 0.5, 300), noise_variance=np.full(300, 0.05))
    assert model.hyperparameters_["extra_noise_variance"] == pytest.approx(0.2, abs=0.06)
    assert len(set(model.lengthscale_)) == 1
    counts = generator.poisson(50 * np.exp(y) * generator.gamma(2, 0.5, 300))
    model = pickle.loads(pickle.dumps(GaussianProcessRegressor(likelihood="negative-binomial").fit(X, counts)))
    assert model.hyperparameters_["dispersion"] == pytest.approx(0.5, abs=0.12)
