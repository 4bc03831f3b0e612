"""Prints the versions of the peers that are installed."""

from importlib.metadata import distributions

from measure import emit

PEERS = {"torch", "gpytorch", "botorch", "jax", "pykeops", "gpboost", "rlaopt", "catboost", "scikit-learn", "numpy"}
PEERS |= {"celerite2", "statsforecast", "prophet", "rasterio", "smt", "optuna", "baybe"}

emit(**{found.name: found.version for found in distributions() if found.name in PEERS})
