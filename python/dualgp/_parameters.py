"""The regressor's parameters, which scikit-learn reads from the signature of `__init__`."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ._options import RandomState
from .kernels import Kernel


class Parameters(BaseEstimator):
    """`GaussianProcessRegressor` describes them."""

    # For pickles from before these parameters existed.
    no_priors = drop_missing = separate_targets = correlate_targets = auto = refine_likelihood = False
    extra_noise_variance: float | str | None = None
    extra_noise_variance_bounds: tuple[float, float] | None = None
    likelihood = "gaussian"
    noise = "constant"
    target_transform: str | None = None
    categorical: str | Sequence[str | int] | None = None
    log: str | Sequence[str | int] | None = None
    missing: Any = None
    unseen: str | None = "error"
    time_zone: str | None = None
    fidelity: str | int | None = None
    trend: str | None = None
    sphere: str | Sequence[str | int] | None = None

    def __init__(
        self,
        kernel: str | Kernel = "matern32",
        *,
        auto: bool = False,
        trend: str | None = None,
        sphere: str | Sequence[str | int] | None = None,
        likelihood: str = "gaussian",
        target_transform: str | None = None,
        noise: str = "constant",
        separate_targets: bool = False,
        correlate_targets: bool = False,
        fidelity: str | int | None = None,
        lengthscale: ArrayLike | None = None,
        signal_variance: float | None = None,
        noise_variance: float | None = None,
        extra_noise_variance: float | str | None = None,
        prior_mean: float | None = None,
        lengthscale_bounds: ArrayLike | None = None,
        signal_variance_bounds: tuple[float, float] | None = None,
        noise_variance_bounds: tuple[float, float] | None = None,
        extra_noise_variance_bounds: tuple[float, float] | None = None,
        prior_mean_bounds: tuple[float, float] | None = None,
        n_samples: int = 64,
        refinement: int = 0,
        refine_likelihood: bool = False,
        no_priors: bool = False,
        categorical: str | Sequence[str | int] | None = None,
        log: str | Sequence[str | int] | None = None,
        missing: Any = None,
        drop_missing: bool = False,
        unseen: str | None = None,
        time_zone: str | None = None,
        solver: str = "auto",
        tolerance: float | None = None,
        max_passes: float | None = None,
        max_time: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        device: str = "auto",
        random_state: RandomState = 0,
    ) -> None:
        self.kernel = kernel
        self.auto = auto
        self.trend = trend
        self.sphere = sphere
        self.likelihood = likelihood
        self.target_transform = target_transform
        self.noise = noise
        self.separate_targets = separate_targets
        self.correlate_targets = correlate_targets
        self.fidelity = fidelity
        self.lengthscale = lengthscale
        self.signal_variance = signal_variance
        self.noise_variance = noise_variance
        self.extra_noise_variance = extra_noise_variance
        self.prior_mean = prior_mean
        self.lengthscale_bounds = lengthscale_bounds
        self.signal_variance_bounds = signal_variance_bounds
        self.noise_variance_bounds = noise_variance_bounds
        self.extra_noise_variance_bounds = extra_noise_variance_bounds
        self.prior_mean_bounds = prior_mean_bounds
        self.n_samples = n_samples
        self.refinement = refinement
        self.refine_likelihood = refine_likelihood
        self.no_priors = no_priors
        self.categorical = categorical
        self.log = log
        self.missing = missing
        self.drop_missing = drop_missing
        self.unseen = unseen
        self.time_zone = time_zone
        self.solver = solver
        self.tolerance = tolerance
        self.max_passes = max_passes
        self.max_time = max_time
        self.solver_options = solver_options
        self.device = device
        self.random_state = random_state
