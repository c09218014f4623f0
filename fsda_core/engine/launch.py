"""Like Detectron2's `launch`, which needs GPUs; this one takes Gloo where there are none."""

import logging
from collections.abc import Callable
from datetime import timedelta

import torch
from detectron2.engine.launch import _find_free_port
from torch import distributed, multiprocessing

from ..command import command
from ..errors import UserError
from ..log import logger

_TIMEOUT = timedelta(hours=2)  # the others wait while the first process scores a test set


def launch(
    work: Callable[[], object],
    processes: int,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> None:
    """Run `work`, which must be picklable, in `processes` processes on this machine."""
    if processes < 1 or not 0 <= machine_rank < num_machines:
        raise UserError("--num-gpus must be at least 1, and --machine-rank below --num-machines.")
    if 0 < torch.cuda.device_count() < processes:
        raise UserError(f"--num-gpus is {processes}, but there are {torch.cuda.device_count()}.")
    if processes * num_machines == 1:
        work()
        return
    if dist_url == "auto":
        if num_machines > 1:
            raise UserError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
        dist_url = f"tcp://127.0.0.1:{_find_free_port()}"
    arguments = (work, processes, num_machines, machine_rank, dist_url)
    try:
        multiprocessing.spawn(_worker, arguments, nprocs=processes)
    except multiprocessing.ProcessExitedException as error:
        raise UserError(f"Training stopped: {error}.") from error


def _worker(
    local_rank: int,
    work: Callable[[], object],
    processes: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
) -> None:
    rank = machine_rank * processes + local_rank
    if on_gpu := torch.cuda.is_available():
        torch.cuda.set_device(local_rank)
    else:
        torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    if rank > 0:
        logger.setLevel(logging.ERROR)
    backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
    distributed.init_process_group(backend, dist_url, _TIMEOUT, processes * num_machines, rank)
    with command():
        work()
    distributed.destroy_process_group()
