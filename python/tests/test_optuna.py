"""The sampler for Optuna."""

import pickle
import sys

import numpy as np
import pytest

import dualgp

optuna = pytest.importorskip("optuna")


def study_of(objective, trials, **options):
    study = optuna.create_study(sampler=pickle.loads(pickle.dumps(dualgp.optuna.Sampler(seed=0))))
    study.optimize(objective, trials, **options)
    return study


def test_the_sampler_optimises_a_study_with_failures_and_constraints():
    def objective(trial):
        rate = np.log10(trial.suggest_float("rate", 1e-4, 1, log=True))
        layers = trial.suggest_int("layers", 1, 9, step=2)
        if rate > -0.5:
            raise optuna.TrialPruned
        return -((rate + 2) ** 2) + layers / 4 + (trial.suggest_categorical("norm", [None, 2]) is None)

    sampler = dualgp.optuna.Sampler(seed=0, constraints_func=lambda trial: [trial.params["layers"] - 6])
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, 30)
    assert (study.best_params["layers"], study.best_params["norm"]) == (5, None)
    assert study.best_value > 2.2


def test_the_sampler_goes_on_in_a_space_that_is_used_up():
    study = optuna.create_study(directions=["minimize", "maximize"], sampler=dualgp.optuna.Sampler(seed=0))
    study.optimize(lambda trial: (n := trial.suggest_int("n", 1, 4), n), 6)
    assert sorted(trial.params["n"] for trial in study.trials[:4]) == [1, 2, 3, 4]


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="it came with Optuna 5")
def test_a_trials_own_constraints_count():
    def objective(trial):
        x, y = (trial.suggest_float(name, 0, 1) for name in "xy")
        trial.set_constraint("product", 0.5 - x * y)
        return x + y

    study = study_of(objective, 35)
    assert np.median([trial.constraints["product"] for trial in study.trials[15:]]) < 0.01
    assert study.best_value < 1.43


def test_threads_repeat_no_trial():
    def objective(trial):
        return sum((trial.suggest_int(name, 0, 20) - 7) ** 2 for name in "ab")

    study = study_of(objective, 40, n_jobs=4)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 40 and study.best_value == 0


@pytest.mark.parametrize("first", [(-50, 50), (0, 1)])
def test_a_range_may_change(first):
    def objective(trial):
        return sum((trial.suggest_float(name, *(first if trial.number < 10 else (0, 5))) - 3) ** 2 for name in "xy")

    assert study_of(objective, 30).best_value < 1e-3


def test_conditional_parameters_are_modelled():
    def objective(trial):
        if trial.suggest_categorical("model", ["line", "net"]) == "line":
            return 0.5 + np.log10(trial.suggest_float("ridge", 1e-3, 1e3, log=True)) ** 2
        widths = [trial.suggest_float(f"width {k}", 0, 1) for k in range(trial.suggest_int("layers", 1, 3))]
        return 0.3 * abs(len(widths) - 2) + sum((width - 0.3) ** 2 for width in widths)

    assert study_of(objective, 45).best_value < 1e-3


@pytest.mark.parametrize("penalty", [1e10, sys.float_info.max])
def test_a_huge_penalty_is_a_bad_trial(penalty):
    def objective(trial):
        x, y = (trial.suggest_float(name, 0, 1) for name in "xy")
        return penalty if x > 0.7 else (x - 0.3) ** 2 + (y - 0.3) ** 2

    assert study_of(objective, 35).best_value < 1e-3


def test_a_parameter_of_too_many_choices_is_random_and_the_rest_go_on():
    def objective(trial):
        trial.suggest_categorical("seed", range(1001))
        return (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + trial.suggest_int("n", 0, 10**15) / 1e17

    with pytest.warns(UserWarning, match="'seed' has over 1000 choices"):
        assert study_of(objective, 20).best_value < 1e-3


def test_a_range_may_depend_on_another_parameter():
    def mixture(trial):
        a = trial.suggest_float("a", 0, 1)
        return (a - 0.2) ** 2 + (trial.suggest_float("b", 0, 1 - a) - 0.7) ** 2

    def branches(trial):
        is_slow = trial.suggest_categorical("method", ["sgd", "adam"]) == "sgd"
        rate = trial.suggest_float("rate", *((1e-2, 1) if is_slow else (1e-5, 1e-3)), log=True)
        return (np.log10(rate) + (1 if is_slow else 4)) ** 2 + is_slow

    for objective in mixture, branches:
        values = [trial.value for trial in study_of(objective, 30).trials]
        assert min(values) < 1e-3 and np.median(values[-15:]) < 0.05
