"""
Like Detectron2's `launch`, which needs GPUs. This joins the processes over Gloo, and leaves the
device to the config: only tensors that are on a GPU go over NCCL.
"""

import atexit
import gc
import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import torch
from detectron2.engine.launch import _find_free_port
from detectron2.utils import comm
from torch import distributed, multiprocessing

from ..command import command
from ..errors import UserError
from ..files import locked
from ..log import logger
from ..stopping import Stopped, handling_signals
from .gathering import abort_gpu_group

_TIMEOUT = timedelta(hours=2)  # the others wait while the first process computes the scores
_SECONDS_TO_SAVE = 60  # that the others get once one process has ended


def launch(
    work: Callable[[], object],
    processes: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> None:
    """
    Run `work`, which must be picklable, in `processes` processes on this machine. Under `torchrun`,
    this process is one of its group.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
        place = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
        return _work_in_group(work, "env://", *place)
    if processes < 1 or not 0 <= machine_rank < num_machines:
        raise UserError("--num-gpus must be at least 1, and --machine-rank below --num-machines.")
    if processes * num_machines == 1:
        work()
        return
    if dist_url == "auto":
        if num_machines > 1:
            raise UserError("Several machines need --dist-url tcp://FIRST_MACHINE:PORT.")
        dist_url = f"tcp://127.0.0.1:{_find_free_port()}"
    arguments = (work, processes, num_machines, machine_rank, dist_url)
    group = multiprocessing.spawn(_worker, arguments, nprocs=processes, join=False)

    def pass_on(*_: object) -> None:
        for pid in group.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    try:
        with handling_signals(pass_on):
            while not group.join(grace_period=_SECONDS_TO_SAVE):
                pass
    except multiprocessing.ProcessExitedException as error:
        if error.exit_code > 128:
            raise Stopped(error.exit_code - 128, "") from None
        raise UserError(f"Training stopped: {error}.") from error


@contextmanager
def locked_by_group(folder: Path) -> Iterator[None]:
    """The first process holds the lock for all."""
    if comm.is_main_process():
        with locked(folder):
            yield
    else:
        yield


def _worker(
    local_rank: int,
    work: Callable[[], object],
    processes: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    os.environ["LOCAL_RANK"] = str(local_rank)
    rank = machine_rank * processes + local_rank
    with command():
        _work_in_group(work, dist_url, rank, processes * num_machines)


def _work_in_group(work: Callable[[], object], url: str, rank: int, world_size: int) -> None:
    if rank > 0:
        logger.setLevel(logging.ERROR)
    try:
        distributed.init_process_group("gloo", url, _TIMEOUT, world_size, rank)
        atexit.register(_end_gloo_threads)
        work()
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        cause = str(error).splitlines()[0].rpartition("] ")[2]
        raise UserError(
            f"Process {rank} has lost the others ({cause}). Their messages say why; pass --resume "
            "to continue."
        ) from error
    distributed.destroy_process_group()


def _end_gloo_threads() -> None:
    """
    One that lets go of its last tensor while Python shuts down aborts the process. They end only
    with the last reference to their group.
    """
    gc.collect()  # a trainer's DistributedDataParallel has one
    if distributed.is_initialized():  # the run has failed, and NCCL could wait for the others
        abort_gpu_group()
        distributed.destroy_process_group()
    comm._get_global_gloo_group.cache_clear()
