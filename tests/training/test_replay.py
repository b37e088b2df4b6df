"""A step whose messages overflow is made again, so the capacities do not change the result."""

from dataclasses import replace

import pytest
import torch
from helpers import SMALL, stored_arrays

from dist_swsp.config.engine import EngineSettings
from dist_swsp.parallel import room
from dist_swsp.parallel.launch import joined
from dist_swsp.training import job
from dist_swsp.training.learner import Learner
from dist_swsp.training.request import Request

SETTINGS = *SMALL, "train.max_steps=70", "train.log_every=16", "train.optimizer=adam", "train.lr=0.003"


def trained(out):
    """Train in one process that exchanges its rows with itself."""
    with joined() as group:
        request = Request(None, out, None, SETTINGS, EngineSettings(), resume=False)
        return job.train(request, replace(group, looped=True))[1]["train"], stored_arrays(out)


@pytest.mark.parametrize("noticed", ["at once", "later, as on a GPU"])
def test_a_run_with_too_little_room_ends_with_the_same_weights(noticed, tmp_path, monkeypatch):
    monkeypatch.setattr(room, "SLACK", 100)
    roomy, expected = trained(tmp_path / "roomy")
    monkeypatch.setattr(room, "SLACK", 1)
    monkeypatch.setattr(room, "DEVIATIONS", 0)
    if noticed != "at once":
        monkeypatch.setattr(Learner, "is_troubled", lambda _: False)
    tight, found = trained(tmp_path / "tight")
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert roomy["replayed_steps"] == 0 < tight["replayed_steps"]
    assert (tight["steps"], tight["collectives_per_step"], tight["device_reads_per_step"]) == (70, 7, 0)
