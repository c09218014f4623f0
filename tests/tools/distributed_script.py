"""What each process of test_distributed.py runs: `fsda adapt`, then a dump of what it holds."""

import sys
from pathlib import Path

import torch
from detectron2.utils import comm
from fsda_tools.cli import main

from asyfod import AsyFOD, AsyFODTrainer

run, adapt = AsyFODTrainer.run, AsyFOD.adapt
steps = []


def adapt_and_record(self, embeddings, instances):
    record = {"embeddings": embeddings.detach(), "instances": instances}
    embeddings.register_hook(lambda gradient: record.update(gradient=gradient))
    steps.append(record)
    return adapt(self, embeddings, instances)


def run_and_dump(self, **options):
    scores = run(self, **options)
    held = {"model": self.model.state_dict(), "average": self.step.average.model.state_dict()}
    torch.save((held, steps), Path(self.cfg.OUTPUT_DIR) / f"rank{comm.get_rank()}.dump")
    return scores


AsyFODTrainer.run, AsyFOD.adapt = run_and_dump, adapt_and_record

if __name__ == "__main__":
    main(sys.argv[1:])
