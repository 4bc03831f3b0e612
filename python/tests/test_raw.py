"""Tables as they are, weights, importances, and classifiers in files."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import dualgp
from dualgp import GaussianProcessClassifier, GaussianProcessRegressor


def patients(rows=150):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": generator.uniform(20, 80, rows),
            "idle": generator.random(rows),
            "salt": generator.choice(["Na", "K", "Li"], rows),
        }
    )
    y = frame.age / 10 + 2 * (frame.salt == "Na") + 0.1 * generator.normal(size=rows)
    return frame.assign(age=frame.age.where(frame.index % 15 > 0), salt=frame.salt.where(frame.index != 4)), y


def test_gaps_and_text_give_one_model_from_any_container():
    frame, y = patients()
    model = GaussianProcessRegressor().fit(frame, y)
    assert list(model.input_names_[:3]) == ["age", "age=(missing)", "idle"] and len(model.input_names_) == 7
    assert model.score(frame, y) > 0.9
    for other in (pl.from_pandas(frame), frame.astype({"salt": "category"}), frame.to_numpy()):
        np.testing.assert_allclose(GaussianProcessRegressor().fit(other, y).predict(other), model.predict(frame))
    numbers = frame[["age", "idle"]]
    expected = GaussianProcessRegressor().fit(numbers, y).predict(numbers)
    np.testing.assert_allclose(
        GaussianProcessRegressor().fit(numbers.to_numpy(), y).predict(numbers.to_numpy()), expected
    )
    with pytest.warns(RuntimeWarning, match="missing in 'idle'"):
        assert np.isfinite(model.predict(frame.assign(idle=np.nan))).all()


@pytest.mark.parametrize("options", [{}, {"drop_missing": True}])
def test_cross_validation_scores_a_rare_level_and_dropped_rows(options):
    frame, y = patients()
    frame.loc[7, "salt"] = "Cs"
    with pytest.warns(RuntimeWarning, match="levels in 'salt'|dropped|missing in"):
        assert cross_val_score(GaussianProcessRegressor(**options), frame, y, cv=3).min() > 0.7
        assert cross_val_score(GaussianProcessClassifier(**options), frame, y > 5, cv=3).min() > 0.8


def test_importances_select_features():
    frame, y = patients()
    model = GaussianProcessRegressor(dualgp.kernels.tabular()).fit(frame, y)
    assert list(model.explain().values()) == list(model.feature_importances_)
    assert list(SelectFromModel(model, threshold=0.05, prefit=True).get_support()) == [True, False, True]
    assert not hasattr(GaussianProcessRegressor(), "feature_importances_")


def test_class_weights_are_sample_weights():
    frame, y = patients()
    rare = (y > 8).map({True: "high", False: "low"})
    weights = len(rare) / (2 * rare.map(rare.value_counts()))
    balanced = GaussianProcessClassifier(class_weight="balanced").fit(frame, rare).predict_proba(frame)
    np.testing.assert_allclose(GaussianProcessClassifier().fit(frame, rare, weights).predict_proba(frame), balanced)
    assert balanced[:, 0].mean() > GaussianProcessClassifier().fit(frame, rare).predict_proba(frame)[:, 0].mean()


@pytest.mark.parametrize("classes", [["low", "high"], [False, True], [1, 2], [3, 10, 20], ["a", "b", "c"]])
def test_a_classifier_loads_with_its_classes_and_draws_its_curves(classes, tmp_path):
    frame, y = patients()
    labels = pd.Series(np.array(classes)[pd.qcut(y, len(classes), labels=False)], name="risk")
    fitted = GaussianProcessClassifier().fit(frame, labels)
    fitted.save(tmp_path / "model")
    loaded = GaussianProcessClassifier.load(tmp_path / "model")
    assert list(loaded.predict(frame)) == list(fitted.predict(frame))
    np.testing.assert_allclose(loaded.predict_proba(frame), fitted.predict_proba(frame))
    assert loaded.evaluate(frame, labels)["nll"] == pytest.approx(log_loss(labels, fitted.predict_proba(frame)))
    assert len(loaded.feature_importances_) == len(loaded.feature_names_in_)
    assert loaded.feature_importances_[:2].sum() == pytest.approx(fitted.feature_importances_[0])
    for model in (loaded, fitted):
        model.update(frame[:9], labels[:9])
    np.testing.assert_allclose(loaded.predict_proba(frame), fitted.predict_proba(frame), atol=1e-6)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "Reliability on test rows" in dualgp.plot(loaded, frame, labels).svg
        assert "risk" in dualgp.plot(loaded, target=classes[1], effects=True).svg
    GaussianProcessRegressor().fit(frame, y).save(tmp_path / "other")
    with pytest.raises(ValueError, match="no class"):
        GaussianProcessClassifier.load(tmp_path / "other")
