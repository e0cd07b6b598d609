"""Jobs on real Ray Train workers."""

import os

import pytest
import torch.distributed as dist

from fbcc.basics import collectives
from fbcc.basics.errors import RunFailed
from fbcc.runtime.placement import ScaleSettings, measure_machine
from fbcc.runtime.session import acquire_machines, run_job

pytestmark = [pytest.mark.slow, pytest.mark.skipif(measure_machine().cpus < 2, reason="needs two cores")]


@pytest.mark.cluster
def test_a_lost_worker_is_retried_and_an_error_in_one_worker_is_not(tmp_path):
    def job(device, observe):
        """The first worker dies once. Then it fails in words like a lost peer's, while the other waits for it."""
        if collectives.rank() == 0:
            (tmp_path / str(tries := len(list(tmp_path.iterdir())))).touch()
            if not tries:
                os._exit(1)
            raise RuntimeError("NCCL: Connection reset")
        dist.barrier()

    with (
        acquire_machines(ScaleSettings(workers=2, gpu=False), alone=True) as placement,
        pytest.raises(RunFailed, match="NCCL: Connection reset"),
    ):
        run_job(job, placement, print)
    assert len(list(tmp_path.iterdir())) == 2
