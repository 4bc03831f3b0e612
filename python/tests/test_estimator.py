import os
import pickle
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import gaussian_process
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dualgp
from dualgp import GaussianProcessRegressor

GIVEN = {"lengthscale": [0.3, 0.6], "signal_variance": 2.0, "prior_mean": 0.0}
PEER_KERNEL = 2.0 * gaussian_process.kernels.Matern([0.3, 0.6], nu=1.5)


def wavy(rows, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.random((rows, 2))
    return X, np.sin(6 * X[:, 0]) * X[:, 1] + 0.1 * generator.standard_normal(rows)


@parametrize_with_checks([GaussianProcessRegressor(), dualgp.GaussianProcessClassifier()])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["auto", "block", "cg", "sdd"])
def test_matches_scikit_learn_with_noise_for_each_row(solver):
    (X, y), (queries, _), noise = wavy(150), wavy(7, 1), np.linspace(0.01, 0.5, 150)
    ours = GaussianProcessRegressor(**GIVEN, solver=solver, tolerance=1e-6, n_samples=2).fit(X, y, noise_variance=noise)
    peer = gaussian_process.GaussianProcessRegressor(PEER_KERNEL, alpha=noise, optimizer=None).fit(X, y)
    for option in ("return_std", "return_cov"):
        for found, expected in zip(
            ours.predict(queries, **{option: True}), peer.predict(queries, **{option: True}), strict=True
        ):
            np.testing.assert_allclose(found, expected, atol=1e-4)
    latent, observed = (ours.predict(queries, return_std=True, observed=flag, exact=True)[1] for flag in (False, True))
    np.testing.assert_allclose(observed**2 - latent**2, noise.mean())


def test_learning_reaches_scikit_learns_likelihood():
    X, y = wavy(120)
    ours = GaussianProcessRegressor(prior_mean=0.0).fit(X, y)
    peer = gaussian_process.GaussianProcessRegressor(PEER_KERNEL + gaussian_process.kernels.WhiteKernel()).fit(X, y)
    theta = np.log([ours.signal_variance_, *ours.lengthscale_, ours.noise_variance_])
    assert peer.log_marginal_likelihood(theta) > peer.log_marginal_likelihood_value_ - 1e-3
    bounded = GaussianProcessRegressor(lengthscale_bounds=(0.01, 0.02), noise_variance_bounds=(1, 2)).fit(X, y)
    assert bounded.lengthscale_.max() <= 0.02 and bounded.noise_variance_ >= 1


def test_any_layout_and_frames_give_one_result():
    X, y = wavy(60)
    packed = np.zeros(60, dtype=[("pad", "u1"), ("x", "f8", 2)])
    packed["x"] = X
    expected = GaussianProcessRegressor().fit(X, y).predict(X)
    for other in (
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        X.astype(">f8"),
        packed["x"],
        X.tolist(),
        pd.DataFrame(X, columns=["a", "b"]),
    ):
        np.testing.assert_array_equal(GaussianProcessRegressor().fit(other, pd.Series(y)).predict(other), expected)
    bits = np.random.default_rng(0).random((60, 40)) < 0.2
    results = [
        GaussianProcessRegressor("tanimoto").fit(bits.astype(kind), y).predict(bits)
        for kind in (bool, "u1", int, float)
    ]
    np.testing.assert_array_equal(results[1:], results[:-1])


def test_pipelines_clones_and_pickles():
    X, y = wavy(200)
    assert cross_val_score(make_pipeline(StandardScaler(), GaussianProcessRegressor()), X, y, cv=3).min() > 0.85
    model = GaussianProcessRegressor(random_state=3).fit(X, y)
    for twin in (pickle.loads(pickle.dumps(model)), clone(model).fit(X, y)):
        np.testing.assert_array_equal(twin.sample_paths()(X), model.sample_paths()(X))


def test_samples_are_functions_with_gradients():
    (X, y), (queries, _) = wavy(40), wavy(5, 1)
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.01).fit(X, y)
    (mean, std), draws = model.predict(queries, return_std=True), model.sample_y(queries, 3000, random_state=1)
    assert np.abs((draws.mean(1) - mean) / std).max() < 0.1 and np.abs(draws.std(1) / std - 1).max() < 0.1
    paths, step = model.sample_paths(3), np.array([1e-7, 0])
    assert len(paths) == 3 and len(model.sample_paths()) == 64
    np.testing.assert_allclose(
        paths.gradient(queries)[..., 0], (paths(queries + step) - paths(queries - step)) / 2e-7, atol=1e-4
    )
    np.testing.assert_allclose(
        model.predict_gradient(queries)[:, 0], (model.predict(queries + step) - mean) / 1e-7, atol=1e-4
    )


def test_update_and_suggest():
    X, y = wavy(200)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.01)
    whole = clone(model).fit(frame, y)
    np.testing.assert_allclose(
        model.fit(frame[:150], y[:150]).update(frame[150:], y[150:]).predict(frame), whole.predict(frame)
    )
    batch = model.suggest(4, maximize=False, bounds={"b": (0.9, 0.9), "a": (0, 1)}, screened_points=200, starts=2)
    assert batch.shape == (4, 2) and np.all(batch[:, 1] == 0.9) and np.all(np.abs(batch[:, 0] - 0.785) < 0.15)
    candidates = pd.concat([frame[:3], frame[:3] + 0.01])
    assert sorted(model.suggest(2, maximize=True, candidates=candidates, pending=candidates[3:4])) == [4, 5]


def test_bare_solve_and_product():
    X, y = wavy(300)
    matrix = PEER_KERNEL(X)
    weights = dualgp.solve(X, y, noise_variance=0.1, **GIVEN, solver="block", tolerance=1e-8, start=np.ones(300))
    np.testing.assert_allclose(weights, np.linalg.solve(matrix + 0.1 * np.eye(300), y), atol=1e-5)
    np.testing.assert_allclose(dualgp.product(X[:5], X, X, **GIVEN, device="cpu"), matrix[:5] @ X, rtol=1e-5)
    assert any(name.startswith("cpu") for name in dualgp.devices())


def test_failures_are_python_errors_and_warnings(tmp_path):
    X, y = wavy(300)
    with pytest.warns(dualgp.ConvergenceWarning, match="residual"):
        model = GaussianProcessRegressor(solver="sdd", solver_options={"steps": 2}).fit(X, y)
    assert not model.report_["converged"]
    before = model.predict(X)
    for parameters, cause in [
        ({"kernel": "matern"}, "no kernel"),
        ({"lengthscale": -1}, "positive"),
        ({"n_samples": -1}, "n_samples"),
        ({"solver_options": {"rate": 1}}, "rate"),
        ({"noise_variance": y**2}, "argument of fit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pickle.loads(pickle.dumps(model)).set_params(**parameters).fit(X, y)
    with pytest.raises(ValueError, match="3 noise variances"):
        model.fit(X[:, :1], y, noise_variance=[1, 2, 3])
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.raises(FileNotFoundError):
        GaussianProcessRegressor.load(tmp_path / "absent")


def test_another_thread_runs_during_a_fit_and_ctrl_c_stops_it():
    X, y = wavy(200_000)
    # A job that a shell starts in the background ignores SIGINT, and Python then sets no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sent = []

    def interrupt():
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.5, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        GaussianProcessRegressor(**GIVEN, noise_variance=0.01, device="cpu", max_time=60).fit(X, y)
    # CPU time does not count a busy machine's pauses. The whole fit takes minutes of it.
    assert time.process_time() - sent[0] < 3 * os.cpu_count()


def test_files_are_those_of_the_command_line(tmp_path):
    binary = Path(__file__).parents[2] / "target/debug/dualgp"
    if not binary.exists() and "CI" not in os.environ:
        pytest.skip("build the command line first: cargo build")
    X, y = wavy(50)
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.assign(y=y)[["b", "y", "a"]].to_csv(tmp_path / "data.csv", index=False)
    model = GaussianProcessRegressor().fit(frame, y)
    model.save(tmp_path / "python.dgp")
    for line in ("predict python.dgp data.csv -o out.csv", "fit data.csv --target y --features a,b -o shell.dgp"):
        subprocess.run([binary, *line.split()], cwd=tmp_path, check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["mean"], model.predict(frame), atol=1e-12)
    np.testing.assert_array_equal(
        GaussianProcessRegressor.load(tmp_path / "shell.dgp").sample_paths()(frame), model.sample_paths()(frame)
    )


def test_solver_options_are_those_of_the_library():
    X, y = wavy(300)
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.01, solver_options={"fixed_passes": np.int64(2)})
    with pytest.warns(dualgp.ConvergenceWarning):
        model.fit(X, y)
    assert (model.report_["solver"], round(model.report_["passes"]), model.report_["ranks"]) == ("block", 2, 1)
    for wrong, cause in [({"passes": 2}, "fixed_passes"), ({"precision": "f16"}, "f64"), ({"steps": 0}, "steps")]:
        with pytest.raises(ValueError, match=cause):
            GaussianProcessRegressor(solver_options=wrong).fit(X, y)


def test_updates_from_several_threads_lose_no_rows():
    X, y = wavy(1000)
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.01).fit(X[:600], y[:600])
    threads = [threading.Thread(target=model.update, args=(X[at::4][150:], y[at::4][150:])) for at in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    whole = GaussianProcessRegressor(**GIVEN, noise_variance=0.01).fit(X, y)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-8)


def test_an_update_follows_a_fit_with_a_checkpoint(tmp_path):
    X, y = wavy(300)
    options = {"checkpoint": tmp_path / "solve"}
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.01, solver="block", solver_options=options)
    model.fit(X[:200], y[:200]).update(X[200:250], y[200:250]).update(X[250:], y[250:])
    assert model.report_["estimated_gap"] < 0.01


def test_no_priors_changes_what_few_rows_learn():
    X, y = wavy(10)
    weak, plain = (GaussianProcessRegressor(no_priors=off).fit(X, y) for off in (False, True))
    assert weak.noise_variance_ > plain.noise_variance_
