"""GPBoost's Vecchia approximation on MODIS, with given values: spatial.py FOLDER NEIGHBOURS…"""

import sys
import time
from pathlib import Path

import gpboost
import numpy as np
from measure import emit


def main(folder: Path, counts: list[int]) -> None:
    train, test = (np.loadtxt(folder / f"{name}.csv", delimiter=",") for name in ("train", "test"))
    x, queries = (np.ascontiguousarray(table[:, :2]) for table in (train, test))
    level = train[:, 2].mean()
    for count in counts:
        for order in ("order_obs_first_cond_obs_only", "order_obs_first_cond_all"):
            start = time.perf_counter()
            model = gpboost.GPModel(gp_coords=x, cov_function="exponential", gp_approx="vecchia", num_neighbors=count)
            model.set_prediction_data(vecchia_pred_type=order)
            values = np.array([0.001, 14, 0.3])
            found = model.predict(y=train[:, 2] - level, gp_coords_pred=queries, cov_pars=values, predict_var=False)
            method = f"GPBoost, {count} neighbours, {order.removeprefix('order_obs_first_')}"
            emit(method=method, seconds=time.perf_counter() - start, mean=(found["mu"] + level).tolist())


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(count) for count in sys.argv[2:]])
