"""Campaigns."""

import numpy as np
import pandas as pd
import pytest

import dualgp

SPACE = {
    "inputs": {"x": {"range": (0, 1)}, "n": {"range": [1, 9], "integer": True}, "kind": {"levels": ["a", "b"]}},
    "outcomes": {"loss": {"goal": "minimize"}},
}


def loss(row):
    return (row["x"] - 0.3) ** 2 + (row["n"] - 4) ** 2 / 50 + (row["kind"] == "a")


def test_a_loop_finds_the_optimum_and_its_table_restores_it(tmp_path):
    campaign = dualgp.Campaign(SPACE)
    for _ in range(6):
        batch = campaign.ask(4)
        campaign.tell(batch, [loss(row) for row in batch])
    best = campaign.best()[0]
    assert (best["n"], type(best["n"]), best["kind"]) == (4, int, "b")
    assert best["loss"] < 1e-3
    assert best.predicted["loss"].low <= best["loss"] <= best.predicted["loss"].high
    table = pd.DataFrame(campaign.results())
    table.to_csv(tmp_path / "results.csv", index=False)
    wanted = campaign.ask(2)
    for rows in (table[::-1], table.to_dict("list"), tmp_path / "results.csv"):
        restored = dualgp.Campaign(SPACE)
        restored.tell(rows)
        assert restored.ask(2) == wanted
    campaign.plot(tmp_path / "progress.png")
    assert (tmp_path / "progress.png").read_bytes().startswith(b"\x89PNG")


def test_outcomes_may_be_pending_or_failed():
    campaign = dualgp.Campaign(SPACE)
    batch = campaign.ask(4)
    campaign.tell(batch, [np.float32(1.5), None, np.nan, "failed"])
    assert [row["loss"] for row in campaign.results()] == [1.5, None, None, "failed"]
    with pytest.raises(ValueError, match="2 outcomes for 4 rows"):
        campaign.tell(batch, [1, 2])
    with pytest.warns(UserWarning, match="outside the space"):
        campaign.tell({"x": 2, "n": 1, "kind": "a"}, 3.0)


def test_candidates_may_be_a_frame():
    candidates = pd.DataFrame({"name": list("pqrs"), "size": [1.0, 2.0, 3.5, 4.0]})
    campaign = dualgp.Campaign({"outcomes": SPACE["outcomes"]}, candidates=candidates)
    assert sorted(row["name"] for row in campaign.ask(4)) == list("pqrs")
    with pytest.raises(ValueError, match="exhausted"):
        campaign.ask()


def test_earlier_results_and_the_standing(tmp_path):
    space = SPACE | {"outcomes": {"loss": {"goal": "minimize", "range": (0, np.inf)}}}
    earlier = pd.DataFrame(dualgp.Campaign(space, random_state=1).ask(60))
    earlier.assign(loss=10 * earlier.apply(loss, axis=1)).to_csv(tmp_path / "earlier.csv", index=False)
    campaign = dualgp.Campaign(space)
    campaign.tell_earlier(tmp_path / "earlier.csv")
    assert campaign.standing() == {} and loss(campaign.ask()[0]) < 0.05
    batch = campaign.ask(7)
    campaign.tell(batch, [loss(row) for row in batch])
    standing = campaign.standing()["loss"]
    assert next(iter(standing.importances)) == "kind" and standing.most_gain < 0.1 and standing.misclassified is None
    assert campaign.ask()[0].predicted["loss"].low >= 0
