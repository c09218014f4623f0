import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, hooks
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from torch import nn

from ..checkpoint import read_checkpoint
from ..config import complete_config, get_cfg, merge_overrides, merge_values, read_file
from ..config.checks import warn_of_unread_keys
from ..config.machine import leaves_gpu_unused, loader_workers
from ..data import Domain
from ..data.batches import Augmentation, Batch, Batches, batch_counts
from ..data.catalog import absolute_name
from ..data.classes import missing_classes
from ..data.coco import to_coco
from ..data.pool import ImagePool
from ..errors import UserError, some_of
from ..evaluation import Scores, evaluate
from ..files import write_json
from ..log import log_to_file, logger
from ..modeling import Detector
from ..ops.native import is_native
from . import run_folder
from .initialization import initialize_detector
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
    TARGET_KEYS: tuple[str, ...] = ("DATASETS.PSEUDO_LABELS", "DATALOADER.TARGET_SHARE")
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

    def build_training_model(self, detector: Detector) -> nn.Module:
        """The module that turns a batch into losses. Only `detector` is saved for users."""
        return detector

    def build_augmentation(self, pool: ImagePool) -> Augmentation:
        return self.detector.build_augmentation(self.cfg, pool)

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
        self.training_sets = self.data.training_sets(cfg)
        datasets = [dataset for sets in self.training_sets.values() for dataset in sets]
        cfg.DATASETS.PSEUDO_LABELS.ENABLED = not all(dataset.labelled for dataset in datasets)
        if cfg.DATASETS.PSEUDO_LABELS.ENABLED and not cfg.MODEL.FROM_SOURCE_MODEL:
            raise UserError("Shots without labels need a source detector: MODEL.FROM_SOURCE_MODEL.")

        # From both domains in every stage, so that all methods are scored under one cap.
        most_boxes = max(dataset.most_boxes() for dataset in (*self.data.source, *self.data.shots))
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, 2 * most_boxes)
        seed_all_rng(cfg.SEED)
        self.detector = initialize_detector(cfg, datasets)
        known = [*self.detector.classes, *labelled_classes(self.data.shots)]
        for test in self.data.tests:
            test.require_class_among(list(dict.fromkeys(known)), "the detector")
        self._record_inputs()
        cfg.freeze()
        self.folder = run_folder.RunFolder(cfg)
        unused = () if Domain.TARGET in self.training_sets else self.TARGET_KEYS
        self._resumed = self.folder.claim(resume, (*self.FREE_KEYS, *unused))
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

    def run(self, later_steps: int = 0) -> dict[str, Scores]:
        """
        Train, save `model_final.pth`, and return its scores on each test set (in the main process).

        Args:
            later_steps: steps that the command takes after this run, for the estimate of time left.
        """
        comm.synchronize()  # every process has checked the folder before the first one writes
        if comm.is_main_process():
            self.folder.save_config()
        suffix = "" if comm.is_main_process() else f".rank{comm.get_rank()}"
        self.folder.path.mkdir(parents=True, exist_ok=True)
        with log_to_file(self.folder.path / f"log.txt{suffix}"):
            self._restore()
            if self.start_iter < self.cfg.SOLVER.MAX_ITER:
                self._announce()
                self.register_hooks(self._build_hooks(later_steps))
                self._batches = self.build_batches()
                self.train(self.start_iter, self.cfg.SOLVER.MAX_ITER)
            elif comm.is_main_process():
                self._finish()
        comm.synchronize()
        return self._scores

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        self.step(batch, self.iter)
        done, cfg = self.iter + 1, self.cfg
        periods = (READ_PERIOD, self.max_iter, cfg.SOLVER.CHECKPOINT_PERIOD, cfg.TEST.EVAL_PERIOD)
        if cfg.MODEL.DEVICE == "cpu" or any(period and done % period == 0 for period in periods):
            try:
                read_scalars()
            except NotFiniteError as error:
                raise UserError(
                    f"{error}. Lower SOLVER.BASE_LR, or pass SOLVER.PRECISION float32."
                ) from error

    def _record_inputs(self) -> None:
        """Make `config.yaml` tell which files the run used, from any working directory."""
        cfg = self.cfg
        cfg.RUN.FORMAT_VERSION = run_folder.FORMAT_VERSION
        cfg.RUN.INPUT_DIGEST = run_folder.input_digest(cfg.MODEL.WEIGHTS, self.training_sets)
        cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR).expanduser().absolute())
        if cfg.MODEL.WEIGHTS and Path(cfg.MODEL.WEIGHTS).exists():
            cfg.MODEL.WEIGHTS = str(Path(cfg.MODEL.WEIGHTS).absolute())
        for key in ("TRAIN", "SHOTS", "TEST"):
            cfg.DATASETS[key] = tuple(map(absolute_name, cfg.DATASETS[key]))

    def _restore(self) -> None:
        if self._resumed is None:
            return
        self.step.average.model.network.load_state_dict(self._resumed.state)
        if (training := self._resumed.training) is None:
            logger.info(f"{self._resumed.path} is already trained.")
            self.start_iter = self.cfg.SOLVER.MAX_ITER
            return
        logger.info(f"Resuming from {self._resumed.path}.")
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
        logger.info(
            f"{cfg.SOLVER.MAX_ITER} steps of {parts} images at {cfg.INPUT.MAX_SIZE_TRAIN} pixels, "
            f"on {cfg.MODEL.DEVICE} in {str(self.step.dtype).removeprefix('torch.')}, with "
            f"{'native' if is_native(self.detector.device) else 'reference'} ops."
        )

    def build_batches(self) -> Iterator[Batch]:
        cfg, workers = self.cfg, loader_workers(self.cfg)
        records = {
            domain: [record for d in datasets for record in d.records_for(cfg.MODEL.CLASSES)]
            for domain, datasets in self.training_sets.items()
        }
        cache_bytes = cfg.DATALOADER.CACHE_MB * 2**20 // max(workers, 1)
        pool = ImagePool(records, self.detector.pool_side(cfg), cache_bytes)
        place = (comm.get_rank(), comm.get_world_size())
        batches = Batches(pool, self.build_augmentation(pool), batch_counts(cfg), cfg.SEED, *place)
        return batches.stream(range(self.start_iter, cfg.SOLVER.MAX_ITER), workers)

    def _build_hooks(self, later_steps: int) -> list[HookBase]:
        if not comm.is_main_process():
            return []
        folder = self.folder.path
        if self.start_iter == 0:  # from an attempt that stopped before its first checkpoint
            (folder / "metrics.json").unlink(missing_ok=True)
        writers = [JSONWriter(str(folder / "metrics.json")), TensorboardXWriter(str(folder))]
        saver = hooks.CallbackHook(after_step=lambda _: self._save_and_score())
        return [Progress(later_steps), saver, hooks.PeriodicWriter(writers)]

    def _save_and_score(self) -> None:
        done, score_period = self.iter + 1, self.cfg.TEST.EVAL_PERIOD
        if done == self.max_iter:
            self._finish()
        else:
            if done % self.cfg.SOLVER.CHECKPOINT_PERIOD == 0:
                parts = {
                    name: part.state_dict() for name, part in self.step.stateful_parts().items()
                }
                self.folder.save_progress(
                    self.step.average.model, {"iteration": self.iter, **parts}
                )
            if not score_period or done % score_period:
                return
            self._score()
        for name, scores in self._scores.items():
            prefix = f"{name}/bbox" if len(self._scores) > 1 else "bbox"
            scalars = {f"{prefix}/{key}": value for key, value in scores.items()}
            self.storage.put_scalars(**scalars, smoothing_hint=False)

    def _finish(self) -> None:
        self.folder.save_final(self.step.average.model)
        self._score()

    def _score(self) -> None:
        folder = self.folder.path / "inference"
        self._scores = evaluate(self.cfg, self.step.average.model, self.data.tests, folder)
