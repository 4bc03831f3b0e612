"""BoTorch's pathwise Thompson sampling on the harness's target: thompson.py FOLDER JOB.

The job's setting is botorch:POINTS:STARTS:STEPS. Paths are BoTorch's, in f64 as it advises. Shared
points near good rows are screened, and each path's best starts get Adam steps.
"""

import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import gpytorch
import numpy as np
import torch
from botorch.exceptions import InputDataWarning
from botorch.models import SingleTaskGP
from botorch.sampling.pathwise import GeneralizedLinearPath, KernelEvaluationMap, draw_matheron_paths
from measure import emit


def draw_paths(x: Any, y: Any, job: dict[str, Any]) -> Any:
    kernel = gpytorch.kernels.MaternKernel(1.5)
    kernel.lengthscale = job["lengthscale"]
    noise = torch.full_like(y, job["noise_variance"])
    model = SingleTaskGP(
        x, y, noise, covar_module=kernel, mean_module=gpytorch.means.ZeroMean(), outcome_transform=None
    )

    def solve_together(sample_values: Any, target_values: Any, **_: Any) -> Any:
        """BoTorch's own update copies the Cholesky factor for each path: 20 GB for 100 paths on 5,000 rows."""
        covariance = kernel(x).to_dense()
        covariance.diagonal().add_(job["noise_variance"])
        errors = target_values - sample_values - job["noise_variance"] ** 0.5 * torch.randn_like(sample_values)
        weights = torch.cholesky_solve(errors.T, torch.linalg.cholesky(covariance))
        return GeneralizedLinearPath(KernelEvaluationMap(kernel, x), weights.T.contiguous())

    with torch.no_grad():
        shape = torch.Size([job["batch"]])
        return draw_matheron_paths(model.eval().requires_grad_(False), shape, update_strategy=solve_together)


def suggest(x: Any, y: Any, job: dict[str, Any]) -> Any:
    points, starts, steps = (int(size) for size in job["setting"].split(":")[1:])
    paths, lengthscale = draw_paths(x, y, job), job["lengthscale"]
    ranks = (len(x) ** torch.rand(points).sqrt()).long() - 1
    spread = 0.6 * 0.2 ** torch.rand(points, 1) * lengthscale
    pool = (x[y[:, 0].argsort(descending=True)[ranks]] + spread * torch.randn(points, x.shape[1])).clamp(0, 1)
    pool[: points // 5] = torch.rand(points // 5, x.shape[1])
    with torch.no_grad():
        values = torch.cat([paths(part) for part in pool.split(250)], dim=1)
    best = pool[values.topk(starts).indices].requires_grad_()
    optimiser = torch.optim.Adam([best], lr=lengthscale / 10, maximize=True)
    for _ in range(steps):
        optimiser.zero_grad()
        paths(best).sum().backward()
        optimiser.step()
        best.data.clamp_(0, 1)
    with torch.no_grad():
        return best[torch.arange(len(best)), paths(best).argmax(1)].detach()


def main(folder: Path, job: dict[str, Any]) -> None:
    warnings.simplefilter("ignore", InputDataWarning)
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(job["seed"])
    train, target = (torch.as_tensor(np.loadtxt(folder / f"{name}.csv", delimiter=",")) for name in ("train", "target"))

    def evaluate(x: Any) -> Any:
        return torch.cat(
            [torch.cos(part @ target[:, :-2].T + target[:, -2]) @ target[:, -1:] for part in x.split(1000)]
        )

    x, y, seconds = train[:, :-1], train[:, -1:], 0.0
    best = evaluate(x).max().item()
    for _ in range(job["rounds"]):
        start = time.perf_counter()
        batch = suggest(x, y, job)
        batch.cpu()
        seconds += time.perf_counter() - start
        values = evaluate(batch)
        best = max(best, values.max().item())
        x, y = torch.cat([x, batch]), torch.cat([y, values + job["noise_variance"] ** 0.5 * torch.randn_like(values)])
        emit(seconds=seconds, best=best)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
