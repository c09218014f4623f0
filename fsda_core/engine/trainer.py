import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from ..checkpoint import Checkpoint, read_checkpoint
from ..config import (
    complete_config,
    get_cfg,
    merge_overrides,
    merge_values,
    read_file,
    require,
    with_settings,
)
from ..config.checks import DATA_KEYS, warn_of_unread_keys
from ..config.machine import decoding_threads, leaves_gpu_unused
from ..data import Dataset, Domain
from ..data.batches import Batches, Plan, batch_counts, uses_unlabelled
from ..data.classes import find_classes, missing_classes
from ..data.collage import Augmentation
from ..data.dataset import to_coco
from ..data.pool import ImagePool
from ..data.request import absolute_name
from ..data.sampling import Sampler
from ..errors import UserError, refusing_damage, some_of
from ..evaluation import Scores, evaluate
from ..files import write_json, write_text
from ..log import log_to_file, logger
from ..modeling import Detector, detector_type
from ..ops.native import is_native
from ..teaching import pseudo_label
from . import run_folder
from .gathering import copy_buffers_from_first
from .initialization import initialize_detector
from .launch import locked_by_group
from .loop import Loop
from .run_data import RunData, labelled_classes
from .step import TrainingStep
from .step_log import NotFiniteError, Scalars
from .taught_set import FEWEST_TAUGHT_IMAGES, taught_set


class Trainer:
    """
    Trains a plain detector on the source, the shots or both.

    Constructing one reads and checks everything and writes nothing; :meth:`run` trains. A project
    overrides :meth:`default_config`, :meth:`check_config`, :meth:`build_training_model` and
    :meth:`build_augmentation`.
    """

    # Keys and sections that matter only with shots. A source stage resumes whatever they say.
    TARGET_KEYS: tuple[str, ...] = (
        "DATASETS.PSEUDO_LABELS",
        "DATALOADER.TARGET_SHARE",
        "TEACHER",
    )
    # Those that never matter to this trainer.
    FREE_KEYS: tuple[str, ...] = ()

    @classmethod
    def default_config(cls) -> CfgNode:
        return get_cfg()

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        complete_config(cfg)
        detector_type(cfg).check_config(cfg)
        batch_counts(cfg)

    @classmethod
    def load_config(cls, config_file: str | Path = "", *overrides: Sequence[Any]) -> CfgNode:
        """
        The defaults, then the settings stored in `MODEL.WEIGHTS`, then the file, then each list of
        `KEY VALUE` pairs.
        """
        from_file = read_file(config_file) if config_file else {}

        def overlaid(cfg: CfgNode) -> CfgNode:
            merge_values(cfg, from_file, str(config_file))
            for pairs in overrides:
                merge_overrides(cfg, pairs)
            return cfg

        cfg = cls.default_config()
        if weights := overlaid(cls.default_config()).MODEL.WEIGHTS:
            read_checkpoint(weights).merge_into(cfg)
        cls.check_config(overlaid(cfg))
        detector_type(cfg).check_overrides([str(key) for pairs in overrides for key in pairs[::2]])
        return cfg

    def gather_training_sets(self) -> dict[Domain, list[Dataset]]:
        return self.data.training_sets(self.cfg)

    def build_training_model(self, detector: Detector) -> nn.Module:
        """The module that turns a `Batch` into losses. Only `detector` is saved for users."""
        return detector

    def build_augmentation(self, sampler: Sampler) -> Augmentation:
        return self.detector.recipe(self.cfg).augmentation

    def open_classes(self) -> list[bool]:
        """For each class, whether the shots may show it without a box: they label none of it."""
        in_shots = labelled_classes(self.training_sets.get(Domain.TARGET, []))
        found = find_classes(self.cfg.MODEL.CLASSES, in_shots)
        return [place is None for place in found]

    def forgotten_classes(self) -> list[str]:
        """The detector's classes that nothing in this run teaches or preserves."""
        sets = [dataset for datasets in self.training_sets.values() for dataset in datasets]
        return missing_classes(self.detector.classes, labelled_classes(sets))

    def __init__(self, cfg: CfgNode, resume: bool = False, data: RunData | None = None) -> None:
        """`data` saves reading the sets that `cfg` names again."""
        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        self.check_config(cfg)
        warn_of_unread_keys(cfg, detector_type(cfg).CONFIG_KEYS)
        self.data = data or RunData.load(cfg)
        self.training_sets = self.gather_training_sets()
        datasets = [dataset for sets in self.training_sets.values() for dataset in sets]
        cfg.DATASETS.PSEUDO_LABELS.ENABLED = not all(dataset.labelled for dataset in datasets)
        if cfg.DATASETS.PSEUDO_LABELS.ENABLED and not cfg.MODEL.FROM_SOURCE_MODEL:
            raise UserError("Shots without labels need a source detector: MODEL.FROM_SOURCE_MODEL.")
        if uses_unlabelled(cfg):
            if not self.data.unlabelled:
                raise UserError("DATASETS.UNLABELLED is for `fsda adapt` and `fsda train` alone.")
            require(cfg, "MODEL.WEIGHTS", bool(cfg.MODEL.WEIGHTS), "a detector to label images")
            self.training_sets[Domain.UNLABELLED] = self.data.unlabelled

        seed_all_rng(cfg.SEED)
        self.detector, cfg = initialize_detector(with_settings(cfg, self.data.spec(cfg)), datasets)
        self.cfg = cfg
        known = [*self.detector.classes, *labelled_classes(self.data.shots)]
        for test in self.data.tests:
            test.require_class_among(list(dict.fromkeys(known)), "the detector")
        self._record_inputs()
        cfg.freeze()
        self.folder = run_folder.RunFolder(cfg)
        unused = () if Domain.TARGET in self.training_sets else self.TARGET_KEYS
        unused += () if uses_unlabelled(cfg) else ("TEACHER.",)
        self._claim = partial(self.folder.claim, resume, (*self.FREE_KEYS, *unused))
        self._claim()
        if cfg.DATASETS.PSEUDO_LABELS.ENABLED:
            classes = labelled_classes(self.data.source) or self.detector.classes
            shots = pseudo_label(cfg, self.detector, self.data.shots, classes)
            self.training_sets[Domain.TARGET] = [replace(shots, labelled=False)]

        self.model = self.build_training_model(self.detector).to(self.detector.device).train()
        if cfg.MODEL.FREEZE_BATCH_NORM:
            for module in self.model.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        self.step = TrainingStep(cfg, self.model, self.detector)
        self._scores: dict[str, Scores] = {}

    def run(self, later_steps: int = 0) -> dict[str, Scores]:
        """
        Train, save `model_final.pth`, and return its scores on each test set (in the main process).

        Args:
            later_steps: steps that the command takes after this run, for the estimate of time left.
        """
        with locked_by_group(self.folder.path):
            resumed = self._claim()  # again, now that no other run can come between
            comm.synchronize()  # every process has checked the folder before the first one writes
            if comm.is_main_process():
                self.folder.save_config()
            suffix = "" if comm.is_main_process() else f".rank{comm.get_rank()}"
            self.folder.path.mkdir(parents=True, exist_ok=True)
            with log_to_file(self.folder.path / f"log.txt{suffix}"):
                self._train(self._restore(resumed), later_steps)
            comm.synchronize()
        return self._scores

    def run_step(self, number: int, rng: np.random.Generator) -> Scalars:
        start, plan = time.perf_counter(), next(self._plans)
        return {"data_time": time.perf_counter() - start, **self.step(plan, self.batches.pool)}

    @cached_property
    def batches(self) -> Batches:
        cfg, recipe, open_classes = self.cfg, self.detector.recipe(self.cfg), self.open_classes()
        sets, sides = self.training_sets, (recipe.side, recipe.crop)
        sampler = Sampler(sets, cfg.MODEL.CLASSES, *sides, cfg.SEED, any(open_classes))
        room = cfg.DATALOADER.CACHE_MB * 2**20, decoding_threads(cfg)
        return Batches(
            sampler,
            ImagePool(sampler.records, sampler.sizes, self.detector.device, *room),
            self.build_augmentation(sampler),
            self._batch_counts(),
            torch.tensor(open_classes),
            self.step.captured.enabled,
            comm.get_rank(),
            comm.get_world_size(),
        )

    def _train(self, start: int, later_steps: int) -> None:
        cfg, end = self.cfg, self.cfg.SOLVER.MAX_ITER
        if len(set(comm.all_gather(start))) > 1:
            raise UserError(f"To resume, every machine must see the same {self.folder.path}.")
        saving, scoring = cfg.SOLVER.CHECKPOINT_PERIOD, cfg.TEST.EVAL_PERIOD
        work = self.run_step, cfg.SEED, self._save, saving, self._score, scoring
        loop = Loop(*work, self.folder.path, tensorboard=True, later_steps=later_steps)
        if start >= end or not self._label_images():
            return loop.run(end, end)
        self._announce()
        self._plans: Iterator[Plan] = self.batches.stream(range(start, end))
        with closing(self.batches.pool):
            try:
                loop.run(start, end)
            except NotFiniteError as error:
                files = self.batches.files(error.step)
                listing = self.folder.path / f"not_finite.{comm.get_rank()}.txt"
                write_text(listing, "\n".join(files))
                raise UserError(
                    f"{error}, on {some_of(files, 4)} (all are in {listing}). No checkpoint has "
                    "been saved since. Check those images, lower SOLVER.BASE_LR, or pass "
                    "SOLVER.PRECISION float32."
                ) from error

    def _label_images(self) -> bool:
        """Give the unlabelled images the teacher's labels. Returns whether to train."""
        if not uses_unlabelled(self.cfg) or all(x.labelled for x in self.data.unlabelled):
            return True
        # The average is the start, unless a run is resumed.
        taught = taught_set(self.cfg, self.step.average.model, self.data, self.folder.path)
        if len(taught.records) >= FEWEST_TAUGHT_IMAGES:
            self.training_sets[Domain.UNLABELLED] = [taught]
            return True
        del self.training_sets[Domain.UNLABELLED]
        required = self.cfg.TEACHER.REQUIRED
        logger.warning(
            f"Only {len(taught.records)} of the unlabelled images are of use, and it takes "
            f"{FEWEST_TAUGHT_IMAGES} to learn from them. "
            + ("The model stays as it was." if required else "Training goes on without them.")
        )
        return not required

    def _batch_counts(self) -> dict[Domain, int]:
        if not uses_unlabelled(self.cfg):
            return batch_counts(self.cfg)
        taught, shots = (
            sum(len(dataset.records) for dataset in self.training_sets.get(domain, []))
            for domain in (Domain.UNLABELLED, Domain.TARGET)
        )
        return batch_counts(self.cfg, taught / shots)

    def _record_inputs(self) -> None:
        """Make `config.yaml` tell which files the run used, from any working directory."""
        cfg = self.cfg
        cfg.RUN.FORMAT_VERSION = run_folder.FORMAT_VERSION
        cfg.TEACHER.MODELS = tuple(map(_absolute_file, cfg.TEACHER.MODELS))
        models = [cfg.MODEL.WEIGHTS, *(cfg.TEACHER.MODELS if uses_unlabelled(cfg) else ())]
        cfg.RUN.INPUT_DIGEST = run_folder.input_digest(models, self.training_sets)
        cfg.RUN.IMAGE_DIGEST = run_folder.image_digest(self.training_sets)
        cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR).expanduser().absolute())
        if cfg.DATASETS.CLASS_MAP:
            cfg.DATASETS.CLASS_MAP = str(Path(cfg.DATASETS.CLASS_MAP).expanduser().absolute())
        cfg.MODEL.WEIGHTS = _absolute_file(cfg.MODEL.WEIGHTS)
        for key in (name.removeprefix("DATASETS.") for name in DATA_KEYS):
            cfg.DATASETS[key] = tuple(map(absolute_name, cfg.DATASETS[key]))

    def _restore(self, resumed: Checkpoint | None) -> int:
        """Returns the number of steps that are done."""
        if resumed is None:
            return 0
        self.step.average.model.network.load_state_dict(resumed.state)
        if resumed.training is None:
            logger.info(f"{resumed.path} is already trained.")
            return self.cfg.SOLVER.MAX_ITER
        logger.info(f"{resumed.path} is resumed.")
        with refusing_damage(resumed.path, "a run's checkpoint"):
            self.step.load_state_dict(resumed.training)
            return resumed.training["iteration"] + 1

    def _announce(self) -> None:
        cfg = self.cfg
        if leaves_gpu_unused(cfg):
            logger.warning("Training on the CPU, though there is a GPU. See docs/installation.md.")
        if cfg.DATASETS.PSEUDO_LABELS.ENABLED and comm.is_main_process():
            (shots,) = self.training_sets[Domain.TARGET]
            write_json(self.folder.path / "pseudo_labels.json", to_coco(shots))
            logger.warning(
                f"The shots are unlabelled. The source model finds in {shots.summary()}."
            )
        if lost := self.forgotten_classes():
            logger.warning(f"No training box is a {some_of(lost)}: the detector will forget them.")
        counts = self._batch_counts()
        parts = " + ".join(f"{n} {domain.name.lower()}" for domain, n in counts.items())
        side = cfg.INPUT.TILES.CROP or cfg.INPUT.MAX_SIZE_TRAIN
        weights = {p: p.numel() / 1e6 for p in self.detector.parameters()}
        learning = sum(count for p, count in weights.items() if p.requires_grad)
        logger.info(
            f"{self.detector.describe(cfg)}: {learning:.1f} of {sum(weights.values()):.1f} million "
            f"weights learn, and it will see images {self.detector.resizing}.\n"
            f"{cfg.SOLVER.MAX_ITER} steps of {parts} images at {side} pixels, "
            f"on {cfg.MODEL.DEVICE} in {str(self.step.dtype).removeprefix('torch.')}, with "
            f"{'native' if is_native(self.detector.device) else 'reference'} ops."
        )

    def _save(self, done: int) -> None:
        if comm.is_main_process() and done == self.cfg.SOLVER.MAX_ITER:
            self.folder.save_final(self.step.average.model)
        elif comm.is_main_process():
            training = {"iteration": done - 1, **self.step.state_dict()}
            self.folder.save_progress(self.step.average.model, training)
        comm.synchronize()

    def _score(self) -> dict[str, float]:
        copy_buffers_from_first(self.model, self.step.average.model)
        folder = self.folder.path / "inference"
        self._scores = evaluate(self.cfg, self.step.average.model, self.data.tests, folder)
        return {
            f"{name}/bbox/{key}" if len(self._scores) > 1 else f"bbox/{key}": value
            for name, scores in self._scores.items()
            for key, value in scores.items()
        }


def _absolute_file(model: str) -> str:
    """A name in the zoo stays as it is."""
    return str(Path(model).absolute()) if model and Path(model).exists() else model
