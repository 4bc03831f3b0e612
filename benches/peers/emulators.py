"""SMT, scikit-learn and GPyTorch on one job of `harness emulators`. In each array the targets follow the inputs."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# A fit to the arrays, which returns the means and the stds at the test rows.
Method = Callable[[dict[str, Floats]], tuple[Floats, Floats]]


def smt_kriging(arrays: dict[str, Floats]) -> tuple[Floats, Floats]:
    from smt.applications import MFK
    from smt.surrogate_models import KRG

    train, queries = arrays["train"], arrays["test"][:, :-1]
    model = (MFK if "cheap" in arrays else KRG)(theta0=[1e-2] * queries.shape[1], print_global=False)
    if "cheap" in arrays:
        model.set_training_values(arrays["cheap"][:, :-1], arrays["cheap"][:, -1], name=0)
    model.set_training_values(train[:, :-1], train[:, -1])
    model.train()
    return model.predict_values(queries).ravel(), np.sqrt(np.abs(model.predict_variances(queries))).ravel()


def scikit_learn(arrays: dict[str, Floats]) -> tuple[Floats, Floats]:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    train, queries = arrays["train"], arrays["test"][:, :-1]
    kernel = ConstantKernel() * RBF(np.ones(queries.shape[1]))
    regressor = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0)
    mean, std = (
        make_pipeline(StandardScaler(), regressor).fit(train[:, :-1], train[:, -1]).predict(queries, return_std=True)
    )
    return mean, std


def multitask(arrays: dict[str, Floats]) -> tuple[Floats, Floats]:
    """The first of several targets on two inputs, by GPyTorch's Hadamard model with a noise for each task."""
    import gpytorch
    import torch

    sites, table = arrays["train"][:, :2], arrays["train"][:, 2:]
    origin, scale = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    rows, tasks = np.nonzero(~np.isnan(table))
    # The third input is the task's number.
    x, y = torch.tensor(np.c_[sites[rows], tasks]), torch.tensor(((table - origin) / scale)[rows, tasks])
    count = table.shape[1]
    likelihood = gpytorch.likelihoods.HadamardGaussianLikelihood(count, task_feature_index=2)

    class Model(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, likelihood)
            self.space = gpytorch.kernels.MaternKernel(1.5, ard_num_dims=2)
            self.tasks = gpytorch.kernels.IndexKernel(count, rank=count - 1)

        def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
            covariance = self.space(x[:, :2]).mul(self.tasks(x[:, 2:].long()))
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x), dtype=x.dtype), covariance)

    torch.manual_seed(0)
    model = Model().double()
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    with gpytorch.settings.max_cholesky_size(4096):
        for _ in range(100):
            optimiser.zero_grad()
            (-objective(model(x), y, [x])).backward()
            optimiser.step()
        model.eval()
        queries = torch.tensor(np.c_[arrays["test"][:, :2], np.zeros(len(arrays["test"]))])
        with torch.no_grad():
            found = likelihood(model(queries), [queries])
    return found.mean.numpy() * scale[0] + origin[0], found.stddev.numpy() * scale[0]


METHODS: dict[str, dict[str, Method]] = {
    "runs": {"SMT's KRG": smt_kriging, "scikit-learn": scikit_learn},
    "fidelities": {"SMT's MFK": smt_kriging},
    "targets": {"GPyTorch's multitask model": multitask},
}
# Imports are no part of a method's time.
MODULES = {
    "runs": ["smt.applications", "sklearn.gaussian_process"],
    "fidelities": ["smt.applications"],
    "targets": ["gpytorch"],
}


def main(kind: str, path: str) -> None:
    warnings.simplefilter("ignore")
    arrays = {name: np.array(rows, dtype=np.float64) for name, rows in json.loads(Path(path).read_text()).items()}
    for module in MODULES[kind]:
        __import__(module)
    truth = arrays["test"][:, 2 if kind == "targets" else -1]
    for name, method in METHODS[kind].items():
        start = time.perf_counter()
        mean, std = method(arrays)
        seconds, errors = time.perf_counter() - start, np.abs(mean - truth)
        error = errors.mean() if kind == "targets" else 100 * np.sqrt(np.mean(errors**2)) / truth.std()
        line = {"method": name, "seconds": seconds, "error": error, "coverage": 100 * np.mean(errors < 1.96 * std)}
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
