import time
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, hooks
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from torch import nn

from ..checkpoint import Checkpoint, read_checkpoint
from ..config import complete_config, get_cfg, merge_overrides, merge_values, read_file
from ..config.checks import DATA_KEYS, warn_of_unread_keys
from ..config.machine import leaves_gpu_unused, loader_workers
from ..data import Dataset, Domain
from ..data.batches import Augmentation, Batch, Batches, batch_counts, uses_unlabelled
from ..data.classes import find_classes, missing_classes
from ..data.dataset import to_coco
from ..data.pool import ImagePool
from ..data.request import absolute_name
from ..errors import UserError, refusing_damage, some_of
from ..evaluation import Scores, evaluate
from ..files import write_json, write_text
from ..log import log_to_file, logger
from ..modeling import Detector
from ..ops.native import is_native
from ..stopping import StopRequest
from . import run_folder
from .gathering import copy_buffers_from_first
from .initialization import initialize_detector
from .launch import locked_by_group
from .mean_teacher import MeanTeacher
from .progress import Progress
from .pseudo_labels import pseudo_label
from .run_data import RunData, labelled_classes
from .scalars import READ_PERIOD, NotFiniteError, read_scalars
from .step import TrainingStep


class Trainer(TrainerBase):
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
        "MEAN_TEACHER",
    )
    # Those that never matter to this trainer.
    FREE_KEYS: tuple[str, ...] = ()

    @classmethod
    def default_config(cls) -> CfgNode:
        return get_cfg()

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        complete_config(cfg)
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
        return cfg

    def gather_training_sets(self) -> dict[Domain, list[Dataset]]:
        return self.data.training_sets(self.cfg)

    def build_training_model(self, detector: Detector) -> nn.Module:
        """The module that turns a batch into losses. Only `detector` is saved for users."""
        return detector

    def build_augmentation(self, pool: ImagePool) -> Augmentation:
        return self.detector.build_augmentation(self.cfg, pool)

    def open_classes(self) -> list[int]:
        """Those that may lack a box in a sample's `open_areas`: what the shots do not label."""
        in_shots = labelled_classes(self.training_sets.get(Domain.TARGET, []))
        found = find_classes(self.cfg.MODEL.CLASSES, in_shots)
        return [index for index, place in enumerate(found) if place is None]

    def forgotten_classes(self) -> list[str]:
        """The detector's classes that nothing in this run teaches or preserves."""
        sets = [dataset for datasets in self.training_sets.values() for dataset in datasets]
        return missing_classes(self.detector.classes, labelled_classes(sets))

    def __init__(self, cfg: CfgNode, resume: bool = False, data: RunData | None = None) -> None:
        """`data` saves reading the sets that `cfg` names again."""
        super().__init__()
        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        self.check_config(cfg)
        warn_of_unread_keys(cfg)
        self.data = data or RunData.load(cfg)
        self.training_sets = self.gather_training_sets()
        datasets = [dataset for sets in self.training_sets.values() for dataset in sets]
        cfg.DATASETS.PSEUDO_LABELS.ENABLED = not all(dataset.labelled for dataset in datasets)
        if cfg.DATASETS.PSEUDO_LABELS.ENABLED and not cfg.MODEL.FROM_SOURCE_MODEL:
            raise UserError("Shots without labels need a source detector: MODEL.FROM_SOURCE_MODEL.")
        if uses_unlabelled(cfg):
            if not self.data.unlabelled:
                raise UserError("DATASETS.UNLABELLED is for `fsda adapt` and `fsda train` alone.")
            self.training_sets[Domain.UNLABELLED] = self.data.unlabelled

        # From both domains in every stage, so that all methods are scored under one cap.
        most_boxes = max(dataset.most_boxes() for dataset in (*self.data.source, *self.data.shots))
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, 2 * most_boxes)
        self.data.record_pixel_range(cfg)
        self.data.record_tiling(cfg)
        seed_all_rng(cfg.SEED)
        self.detector = initialize_detector(cfg, datasets)
        known = [*self.detector.classes, *labelled_classes(self.data.shots)]
        for test in self.data.tests:
            test.require_class_among(list(dict.fromkeys(known)), "the detector")
        self._record_inputs()
        cfg.freeze()
        self.folder = run_folder.RunFolder(cfg)
        unused = () if Domain.TARGET in self.training_sets else self.TARGET_KEYS
        self._claim = partial(self.folder.claim, resume, (*self.FREE_KEYS, *unused))
        self._claim()
        if cfg.DATASETS.PSEUDO_LABELS.ENABLED:
            classes = labelled_classes(self.data.source) or self.detector.classes
            shots = pseudo_label(cfg, self.detector, self.data.shots, classes)
            self.training_sets[Domain.TARGET] = [shots]

        self.model = self.build_training_model(self.detector).to(self.detector.device).train()
        if cfg.MODEL.FREEZE_BATCH_NORM:
            for module in self.model.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        self.step = TrainingStep(cfg, self.model, self.detector)
        self._scores: dict[str, Scores] = {}
        self._stop = StopRequest()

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
            with log_to_file(self.folder.path / f"log.txt{suffix}"), self._stop.deferred():
                self._restore(resumed)
                self._require_one_start()
                if self.start_iter < self.cfg.SOLVER.MAX_ITER:
                    self._announce()
                    self.register_hooks(self._build_hooks(later_steps))
                    with closing(self.stream_batches()) as self._batches:
                        self.train(self.start_iter, self.cfg.SOLVER.MAX_ITER)
                else:
                    self._finish()
            comm.synchronize()
        return self._scores

    def run_step(self) -> None:
        start, cfg = time.perf_counter(), self.cfg
        batch = next(self._batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        # For detectors that sample. With the batches, this leaves no random state to save.
        rng = np.random.default_rng([cfg.SEED, self.iter, comm.get_rank()])
        torch.manual_seed(rng.integers(2**63))
        self.step(batch, self.iter)
        if cfg.MODEL.DEVICE == "cpu" or (self.iter + 1) % READ_PERIOD == 0:
            self._read_losses()

    def stream_batches(self) -> Generator[Batch, None, None]:
        steps = range(self.start_iter, self.cfg.SOLVER.MAX_ITER)
        teacher = uses_unlabelled(self.cfg) and MeanTeacher(self.cfg, self.step.average.model)
        with closing(self._build_batches().stream(steps, loader_workers(self.cfg))) as batches:
            for step, batch in zip(steps, batches, strict=True):
                yield teacher(batch, step, comm.get_rank()) if teacher else batch

    def _read_losses(self) -> None:
        try:
            read_scalars()
        except NotFiniteError as error:
            files = self._build_batches().files(error.step)
            listing = self.folder.path / f"not_finite.{comm.get_rank()}.txt"
            write_text(listing, "\n".join(files))
            raise UserError(
                f"{error}, on {some_of(files, 4)} (all are in {listing}). No checkpoint has been "
                "saved since. Check those images, lower SOLVER.BASE_LR, or pass SOLVER.PRECISION "
                "float32."
            ) from error

    def _record_inputs(self) -> None:
        """Make `config.yaml` tell which files the run used, from any working directory."""
        cfg = self.cfg
        cfg.RUN.FORMAT_VERSION = run_folder.FORMAT_VERSION
        cfg.RUN.INPUT_DIGEST = run_folder.input_digest(cfg.MODEL.WEIGHTS, self.training_sets)
        cfg.RUN.IMAGE_DIGEST = run_folder.image_digest(self.training_sets)
        cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR).expanduser().absolute())
        if cfg.DATASETS.CLASS_MAP:
            cfg.DATASETS.CLASS_MAP = str(Path(cfg.DATASETS.CLASS_MAP).expanduser().absolute())
        if cfg.MODEL.WEIGHTS and Path(cfg.MODEL.WEIGHTS).exists():
            cfg.MODEL.WEIGHTS = str(Path(cfg.MODEL.WEIGHTS).absolute())
        for key in (name.removeprefix("DATASETS.") for name in DATA_KEYS):
            cfg.DATASETS[key] = tuple(map(absolute_name, cfg.DATASETS[key]))

    def _require_one_start(self) -> None:
        if len(set(comm.all_gather(self.start_iter))) > 1:
            raise UserError(f"To resume, every machine must see the same {self.folder.path}.")

    def _restore(self, resumed: Checkpoint | None) -> None:
        if resumed is not None:
            self.step.average.model.network.load_state_dict(resumed.state)
            self.start_iter = self.cfg.SOLVER.MAX_ITER
            done = "is already trained" if resumed.training is None else "is resumed"
            logger.info(f"{resumed.path} {done}.")
        if resumed is not None and (training := resumed.training) is not None:
            with refusing_damage(resumed.path, "a run's checkpoint"):
                self.start_iter = training["iteration"] + 1
                for name, part in self.step.stateful_parts().items():
                    if training[name]:  # a scaler that was not in use saved nothing
                        part.load_state_dict(training[name])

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
        parts = " + ".join(f"{n} {domain.name.lower()}" for domain, n in batch_counts(cfg).items())
        side = cfg.INPUT.TILES.CROP or cfg.INPUT.MAX_SIZE_TRAIN
        logger.info(
            f"{cfg.SOLVER.MAX_ITER} steps of {parts} images at {side} pixels, "
            f"on {cfg.MODEL.DEVICE} in {str(self.step.dtype).removeprefix('torch.')}, with "
            f"{'native' if is_native(self.detector.device) else 'reference'} ops."
        )

    def _build_batches(self) -> Batches:
        cfg, classes = self.cfg, self.cfg.MODEL.CLASSES
        records = {
            domain: [record for d in datasets for record in d.records_for(classes)]
            for domain, datasets in self.training_sets.items()
        }
        cache_bytes = cfg.DATALOADER.CACHE_MB * 2**20 // max(loader_workers(cfg), 1)
        pool = ImagePool(records, self.detector.pool_side(cfg), cache_bytes)
        place = (comm.get_rank(), comm.get_world_size())
        augmentation = self.build_augmentation(pool)
        return Batches(pool, augmentation, batch_counts(cfg), cfg.SEED, *place, self.open_classes())

    def _build_hooks(self, later_steps: int) -> list[HookBase]:
        saver = hooks.CallbackHook(after_step=lambda _: self._save_and_score())
        if not comm.is_main_process():
            return [saver]
        folder = self.folder.path
        run_folder.rewind_metrics(folder, self.start_iter)
        writers = [JSONWriter(str(folder / "metrics.json")), TensorboardXWriter(str(folder))]
        return [Progress(later_steps), saver, hooks.PeriodicWriter(writers)]

    def _save_and_score(self) -> None:
        done, score_period = self.iter + 1, self.cfg.TEST.EVAL_PERIOD
        # If one process is told to stop, all do, after the same step.
        stopping = max(comm.all_gather(self._stop.signal_number))
        self._stop.signal_number = self._stop.signal_number or stopping
        if done == self.max_iter:
            self._read_losses()
            self._finish()
        else:
            if stopping or done % self.cfg.SOLVER.CHECKPOINT_PERIOD == 0:
                self._read_losses()
                self._save_progress()
            if stopping:
                self._stop.honour(saved_steps=done)
            if not score_period or done % score_period:
                return
            self._score()
        for name, scores in self._scores.items():
            prefix = f"{name}/bbox" if len(self._scores) > 1 else "bbox"
            scalars = {f"{prefix}/{key}": value for key, value in scores.items()}
            self.storage.put_scalars(**scalars, smoothing_hint=False)

    def _save_progress(self) -> None:
        if comm.is_main_process():
            parts = {name: part.state_dict() for name, part in self.step.stateful_parts().items()}
            self.folder.save_progress(self.step.average.model, {"iteration": self.iter, **parts})
        comm.synchronize()

    def _finish(self) -> None:
        if comm.is_main_process():
            self.folder.save_final(self.step.average.model)
        with self._stop.at_once():
            self._score()

    def _score(self) -> None:
        copy_buffers_from_first(self.model, self.step.average.model)
        folder = self.folder.path / "inference"
        self._scores = evaluate(self.cfg, self.step.average.model, self.data.tests, folder)
