import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_estimator import GIVEN, wavy

import dualgp
from dualgp import GaussianProcessRegressor


def refit(model):
    X, y = wavy(5000)
    # A pool of pools: each fork must start threads of its own.
    if model is None:
        return GaussianProcessRegressor(**GIVEN, noise_variance=0.01, n_samples=2).fit(X, y).predict(X[:5])
    return model.predict(X[:5]), in_child(refit, None), [name for name in dualgp.devices() if name.startswith("gpu")]


def interrupted(_):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        GaussianProcessRegressor(**GIVEN, noise_variance=0.01).fit(*wavy(200_000))
    except KeyboardInterrupt:
        return True


def in_child(function, argument):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(function(argument)))
    child.start()
    try:
        return results.get(timeout=200)
    finally:
        child.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_process_works_on_the_cpu_and_can_be_interrupted():
    dualgp.devices()
    X, y = wavy(5000)
    model = GaussianProcessRegressor(**GIVEN, noise_variance=0.01, n_samples=2).fit(X, y)
    inherited, fresh, gpus = in_child(refit, model)
    np.testing.assert_allclose([inherited, fresh], [model.predict(X[:5])] * 2, atol=1e-3)
    assert not gpus and in_child(interrupted, None)


def test_samples_and_pictures_pickle():
    X, y = wavy(100)
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0.5, "high", "low")})
    for model, queries in [
        (GaussianProcessRegressor().fit(frame, y), frame),
        (GaussianProcessRegressor(solver="block", log=[0]).fit(X, y), X),
        (GaussianProcessRegressor("tanimoto").fit(X > 0.5, y), X > 0.3),
    ]:
        for paths in (model.sample_paths(), model.sample_paths(3, random_state=5)):
            twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(paths))))
            np.testing.assert_array_equal(twin(queries), paths(queries))
    picture = dualgp.plot(model, queries, y)
    assert pickle.loads(pickle.dumps(picture)).svg == picture.svg


def test_a_notebook_shows_a_short_summary_with_names_as_text():
    X, y = wavy(50)
    model = GaussianProcessRegressor()
    assert "GaussianProcessRegressor" in model._repr_html_()
    shown = model.fit(pd.DataFrame(X, columns=["<b>", "c"]), y)._repr_mimebundle_()["text/html"]
    assert "lengthscale &lt;b&gt;" in shown and "<b>" not in shown and "converged" in shown and len(shown) < 3000
    assert "lengthscale <b>" in model.info()


def test_the_command_comes_with_the_package_and_draws_the_same_pictures(tmp_path):
    X, y = wavy(30)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "when": pd.date_range("2024-01-01", periods=30)})
    model = GaussianProcessRegressor().fit(frame, pd.Series(y, name="y"))
    model.save(tmp_path / "model")
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    module, function = re.search(r'\[project.scripts\]\ndualgp = "(.+):(.+)"', project).groups()
    command = [sys.executable, "-c", f"from {module} import {function}; {function}()"]
    line = "plot model -o shell.svg --at when=2024-01-20 --range a=0:0.5"
    quiet = subprocess.run([*command, *line.split()], cwd=tmp_path, check=True, capture_output=True)
    picture = dualgp.plot(
        model, at={"when": pd.Timestamp("2024-01-20")}, range={"a": (0, 0.5)}, output=tmp_path / "a.png"
    )
    assert picture._repr_svg_() == (tmp_path / "shell.svg").read_text() and not quiet.stderr
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert subprocess.run([*command, "info", "absent"], cwd=tmp_path).returncode == 2
    with pytest.raises(ValueError, match="did you mean 'when'"):
        dualgp.plot(model, inputs="wen")


def test_the_environment_names_the_device_in_place_of_auto(monkeypatch):
    X = np.linspace(0, 1, 20)[:, None]
    monkeypatch.setenv("DUALGP_DEVICE", "reference")
    assert GaussianProcessRegressor().fit(X, X[:, 0]).report_["device"] == "reference"
    assert GaussianProcessRegressor(device="cpu").fit(X, X[:, 0]).report_["device"].startswith("cpu")
    monkeypatch.setenv("DUALGP_DEVICE", "cuda")
    with pytest.raises(ValueError, match="DUALGP_DEVICE"):
        GaussianProcessRegressor().fit(X, X[:, 0])


def test_plain_queries_get_the_answers_and_the_checks_of_any_other():
    X = np.random.default_rng(0).random((30, 2))
    model = GaussianProcessRegressor().fit(X, X.sum(axis=1))
    for queries in (X[:1], X[::-2], np.asfortranarray(X)):
        assert model.predict(queries).tolist() == model.predict(queries.tolist()).tolist()
    assert model.predict(X[:0]).shape == (0,)
    for wrong, cause in [(X[:, :1], "features"), (X[0], "2D"), (X * np.inf, "infinity")]:
        with pytest.raises(ValueError, match=cause):
            model.predict(wrong)
    with pytest.warns(RuntimeWarning, match="missing in"):
        model.predict(X * np.nan)
    with pytest.warns(UserWarning, match="far outside"):
        model.predict(X + 100)
    model.device = "nowhere"
    with pytest.raises(ValueError, match="nowhere"):
        model.predict(X)
