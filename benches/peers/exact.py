"""One peer's posterior mean from CSV files: exact.py FOLDER LIBRARY:METHOD:PRECISION[:RANK:TOLERANCE].

The clock starts after the imports, and variances are skipped.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from measure import emit, peak_megabytes

Predictor = Callable[[Any, Any, Any, dict[str, Any]], Any]


def gpytorch_predictor(method: str, precision: str, rank: str = "15", tolerance: str = "0.01") -> Predictor:
    import gpytorch
    import torch
    from gpytorch import settings

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.float32 if precision == "f32" else torch.float64
    torch.set_default_dtype(dtype)
    torch.zeros(1, device=device)

    class Model(gpytorch.models.ExactGP):
        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    def predict(x: Any, y: Any, queries: Any, given: dict[str, Any]) -> Any:
        x, y, queries = (torch.as_tensor(array, dtype=dtype, device=device) for array in (x, y, queries))
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=gpytorch.constraints.Positive())
        model = Model(x, y, likelihood)
        model.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(1.5, ard_num_dims=x.shape[1]))
        model.kernel.base_kernel.lengthscale = torch.tensor(given["lengthscale"])
        model.kernel.outputscale, likelihood.noise = given["signal_variance"], given["noise_variance"]
        with ExitStack() as stack:
            for setting in (
                torch.no_grad(),
                settings.skip_posterior_variances(),
                settings.max_cholesky_size(sys.maxsize if method == "cholesky" else 0),
                settings.max_preconditioner_size(int(rank)),
                settings.eval_cg_tolerance(float(tolerance)),
            ):
                stack.enter_context(setting)
            return model.to(device).eval()(queries).mean.cpu().numpy()

    return predict


def rlaopt_predictor(_: str, precision: str, rank: str, tolerance: str) -> Predictor:
    """Conjugate gradients with a Nyström preconditioner, on a stored matrix."""
    import torch
    from rlaopt.linalg import LinSys, NystromConfig
    from rlaopt.solvers import PCG, PCGConfig, PCGStoppingCriteria

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.float32 if precision == "f32" else torch.float64
    torch.zeros(1, device=device)

    def kernel(a: Any, b: Any) -> Any:
        out = torch.empty(len(a), len(b), dtype=dtype, device=device)
        for rows, part in zip(a.split(256), out.split(256), strict=True):
            r = torch.cdist(rows, b)
            part.copy_(r.neg().exp_().mul_(r.add_(1)))
        return out

    def predict(x: Any, y: Any, queries: Any, given: dict[str, Any]) -> Any:
        # Distances come from a matrix product, which in f32 would cost the kernel its third digit.
        x, queries = (torch.as_tensor(3**0.5 * rows / given["lengthscale"], device=device) for rows in (x, queries))
        noise = float(given["noise_variance"] / given["signal_variance"])
        with torch.no_grad():
            system = LinSys(kernel(x, x), torch.as_tensor(y, dtype=dtype, device=device), noise)
            config = PCGConfig(preconditioner_config=NystromConfig(rank_init=int(rank), base_damping=noise))
            found = PCG(system, config).solve(stopping_criteria=PCGStoppingCriteria(tol=float(tolerance)))
            return (kernel(queries, x) @ found.solution)[:, 0].cpu().numpy()

    return predict


def sklearn_predictor(*_: str) -> Predictor:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def predict(x: Any, y: Any, queries: Any, given: dict[str, Any]) -> Any:
        kernel = given["signal_variance"] * kernels.Matern(given["lengthscale"], nu=1.5)
        return (
            GaussianProcessRegressor(kernel, alpha=given["noise_variance"], optimizer=None).fit(x, y).predict(queries)
        )

    return predict


def main(folder: Path, library: str, *options: str) -> None:
    predictors: dict[str, Callable[..., Predictor]] = {
        "gpytorch": gpytorch_predictor,
        "rlaopt": rlaopt_predictor,
        "sklearn": sklearn_predictor,
    }
    predict = predictors[library](*options)
    start = time.perf_counter()
    train, test = (np.loadtxt(folder / f"{name}.csv", delimiter=",") for name in ("train", "test"))
    mean = predict(train[:, :-1], train[:, -1], test[:, :-1], json.loads((folder / "given.json").read_text()))
    seconds = time.perf_counter() - start
    emit(seconds=seconds, megabytes=peak_megabytes(), mean=[float(m) if np.isfinite(m) else None for m in mean])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2].split(":"))
