import warnings
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import dualgp
from dualgp import GaussianProcessRegressor

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
BASE = {"kernel": "rbf", "lengthscale": 1, "signal_variance": 1, "noise_variance": 0.01, "prior_mean": 0}
Y = [1.0, 2.0, 0.0]
# The mean of the base rows, halfway between the first two.
MIDWAY = 1.818814
DAYS = pd.Series(pd.date_range("2024-02-28", periods=3))
NOON = pd.Series([pd.Timestamp("2024-02-28 12:00")])


def forms(instants):
    """One column of instants, in every form."""
    zoned = instants.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    series = [instants.astype(f"datetime64[{unit}]") for unit in ("s", "ms", "ns")]
    series += [zoned, zoned.astype(str), zoned.astype(object), instants.astype("timestamp[us][pyarrow]")]
    frames = [pd.DataFrame({"t": each}) for each in [*series, instants.astype("category"), instants.dt.to_period("h")]]
    return frames + [pl.from_pandas(frame) for frame in frames[1:5]]


def test_an_instant_means_the_same_in_any_unit_and_zone():
    for train in forms(DAYS):
        model = GaussianProcessRegressor(**BASE).fit(train, Y)
        for query in [*forms(NOON), pd.DataFrame({"t": [19781.5]})]:
            assert model.predict(query) == pytest.approx([MIDWAY], abs=1e-6)
    bare = GaussianProcessRegressor(**BASE).fit(DAYS.to_numpy("datetime64[D]")[:, None], Y)
    assert bare.predict(NOON.to_numpy("datetime64[ns]")[:, None]) == pytest.approx([MIDWAY], abs=1e-6)
    assert not hasattr(bare, "feature_names_in_")
    with pytest.raises(ValueError, match="is a date"):
        GaussianProcessRegressor(**BASE).fit(pd.DataFrame({"t": [0, 1, 2]}), Y).predict(pd.DataFrame({"t": NOON}))


def test_every_kind_of_gap_is_missing():
    days = pd.concat([DAYS, pd.Series([pd.NaT])], ignore_index=True)
    masked = np.ma.masked_greater([0, 1, 2, 9.97e36], 1e30)
    y = [*Y, 7.0]
    for X, targets in [
        (pd.DataFrame({"t": days}), y),
        (pd.DataFrame({"x": pd.array([0, 1, 2, None], "Int64")}), y),
        (pd.DataFrame({"x": [0, 1, 2, 3], "c": pd.Categorical(["a", "a", "a", None])}), y),
        (pd.DataFrame({"x": [0, 1, 2, 3], "c": pd.array([True, True, True, None], "boolean")}), y),
        (pl.DataFrame({"x": [0, 1, 2, None]}), pl.Series(y)),
        (pl.DataFrame({"x": [0, 1, 2, 3], "c": ["a", "a", "a", None]}), y),
        (masked[:, None], y),
        (np.ma.masked_equal([[0], [1], [2], [-1]], -1), y),
        (np.arange(4.0)[:, None], np.ma.array(y, mask=masked.mask)),
        (np.arange(4.0)[:, None], pd.Series([*Y, None], dtype="Float64")),
    ]:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            notes = GaussianProcessRegressor(**BASE).fit(X, targets).report_["notes"]
        assert any("taken as unknown" in note for note in notes) != any("dropped 1" in str(w.message) for w in said)
        with pytest.warns(RuntimeWarning, match="dropped 1 of 4"):
            model = GaussianProcessRegressor(**BASE, drop_missing=True).fit(X, targets)
        expected = GaussianProcessRegressor(**BASE).fit([[0], [1], [2]], Y).predict([[0], [1], [2]])
        np.testing.assert_allclose(model.predict(X[:3]), expected)
    mean, covariance = model.predict(masked[::-1, None], return_cov=True)
    assert np.isnan(mean[0]) and np.isnan(covariance[0]).all() and np.isfinite(covariance[1:, 1:]).all()
    assert model.suggest(1, maximize=True, candidates=np.array([[np.nan], [0.8]])) == [1]


def test_text_is_levels_and_whole_number_categories_stay_numbers():
    hot = GaussianProcessRegressor(**BASE).fit([[0, 1, 0], [1, 0, 1], [2, 1, 0]], Y).predict([[0.5, 0, 1]])
    frame = pd.DataFrame({"x": [0, 1, 2], "c": ["red", "blue", "red"]})
    categories = frame.astype({"c": "category"})
    for train in (frame, frame.astype({"c": object}), categories, pl.from_pandas(frame), pl.from_pandas(categories)):
        model = GaussianProcessRegressor(**BASE).fit(train, Y)
        assert list(model.feature_names_in_) == ["x", "c"] and list(model.input_names_) == ["x", "c=red", "c=blue"]
        for query in (
            pd.DataFrame({"id": [[]], "c": ["blue"], "x": [0.5]}),
            pd.DataFrame({"x": [0.5], "c=red": [0], "c=blue": [1]}),
            [[0.5, "blue"]],
            np.array([[0.5, 0, 1]]),
        ):
            np.testing.assert_allclose(model.predict(query), hot)
    new = pd.DataFrame({"x": [0.0], "c": ["green"]})
    with pytest.warns(RuntimeWarning, match=r"levels in 'c'.*unseen"):
        model.predict(new)
    with pytest.raises(ValueError, match=r"'green'.*unseen"):
        model.set_params(unseen="error").predict(new)
    assert model.set_params(unseen="prior").predict(new, return_std=True)[1] > 0.8
    with pytest.raises(ValueError, match="fit again"):
        model.update(new, [1.0])
    assert model.suggest(2, maximize=True, bounds={"c": "blue", "x": (0, 2)})[:, 1:].tolist() == [[0, 1]] * 2

    numbers = pd.DataFrame({"n": pd.Categorical([0, 1, 2])})
    assert GaussianProcessRegressor(**BASE).fit(numbers, Y).predict(pd.DataFrame({"n": [0.5]})) == pytest.approx(
        [MIDWAY], abs=1e-6
    )
    assert len(GaussianProcessRegressor(categorical=["n"]).fit(numbers, Y).input_names_) == 3
    ids = pd.DataFrame({"id": [2**60, 2**60 + 1, 2**60]})
    assert len(GaussianProcessRegressor(categorical="id").fit(ids, Y).input_names_) == 2


def test_odd_data_gets_a_warning():
    X = np.arange(6.0)[:, None]
    y = [315.7, 317.4, -99.99, 317.1, -99.99, 315.9]
    with pytest.warns(RuntimeWarning, match=r'`missing=\["-99.99"\]`'):
        GaussianProcessRegressor().fit(X, y)
    with pytest.warns(RuntimeWarning, match="dropped 2"):
        model = GaussianProcessRegressor(missing=-99.99, drop_missing=True).fit(X, y)
    with pytest.warns(UserWarning, match="far outside"):
        model.predict([[500]])
    with pytest.warns(RuntimeWarning, match="'Nice' and 'NICE'"):
        GaussianProcessRegressor().fit(pd.DataFrame({"town": ["Nice", "NICE", "Lyon"]}), Y)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        logged = GaussianProcessRegressor(**BASE, log=[0]).fit(np.exp([[0], [1], [2]]), Y)
        assert logged.predict(np.exp([[0.5]])) == pytest.approx([MIDWAY], abs=1e-6)


def test_a_frame_of_floats_is_not_copied_in_python():
    import tracemalloc

    for kind in ("f8", "f4"):
        frame = pd.concat([pd.DataFrame({name: np.arange(200_000, dtype=kind) % 7}) for name in "abcde"], axis=1)
        y = np.zeros(len(frame))
        tracemalloc.start()
        GaussianProcessRegressor(**BASE, n_samples=0).fit(frame, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < frame.memory_usage().sum() / 10


def test_pickles_of_the_first_release_keep_their_meaning():
    import pickle

    ticks, table = pickle.loads((FIXTURES / "format1.pickle").read_bytes())
    with pytest.warns(UserWarning, match="ticks"):
        assert ticks.predict(pd.DataFrame({"t": NOON.astype("datetime64[s]")})) == pytest.approx([MIDWAY], abs=1e-6)
    assert list(table.feature_names_in_) == ["t", "c=a"]
    for query in ({"t": [19781.5], "c=a": [1]}, {"c": ["a"], "t": [datetime(2024, 2, 28, 12)]}):
        assert table.predict(pd.DataFrame(query)) == pytest.approx([MIDWAY], abs=1e-6)
    assert "2024-02-29 12:00" in dualgp.plot(table, inputs="t").svg


def test_a_pickled_classifier_keeps_its_classes_and_chances():
    import pickle

    model = pickle.loads((FIXTURES / "format4.pickle").read_bytes())
    assert list(model.predict([[0.0], [11.0]])) == ["a", "c"]
    assert model.predict_proba([[5.5]])[0] == pytest.approx([0.142157, 0.715687, 0.142157], abs=1e-5)
