"""What each process of test_distributed.py runs: `fsda adapt`, then a dump of what it holds."""

import atexit
import sys
from pathlib import Path

import torch
from detectron2.utils import comm
from fsda_tools.cli import main

from asyfod import AsyFOD, AsyFODTrainer

run, adapt = AsyFODTrainer.run, AsyFOD.adapt
join_group = torch.distributed.init_process_group
steps = []


def adapt_and_record(self, embeddings, batch):
    record = {"embeddings": embeddings.detach(), "batch": batch}
    embeddings.register_hook(lambda gradient: record.update(gradient=gradient))
    steps.append(record)
    record["masked"], scalars = adapt(self, embeddings, batch)
    return record["masked"], scalars


def run_and_dump(self, later_steps):
    scores = run(self, later_steps)
    held = {"model": self.model.state_dict(), "average": self.step.average.model.state_dict()}
    torch.save((held, steps), Path(self.cfg.OUTPUT_DIR) / f"rank{comm.get_rank()}.dump")
    return scores


def threads():
    return set(Path("/proc/self/task").glob("*"))


def join_and_watch(*arguments):
    before = threads()
    join_group(*arguments)
    of_gloo = threads() - before
    atexit.register(lambda: of_gloo & threads() and print("Gloo still runs.", file=sys.stderr))


AsyFODTrainer.run, AsyFOD.adapt = run_and_dump, adapt_and_record
torch.distributed.init_process_group = join_and_watch

if __name__ == "__main__":
    main(sys.argv[1:])
