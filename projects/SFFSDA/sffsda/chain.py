"""The factory's stages, each with the inputs that decide its result."""

import json
import shlex
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint, save_checkpoint
from fsda_core.data import Dataset
from fsda_core.engine import run_folder
from fsda_core.engine.run_folder import file_digest
from fsda_core.engine.stages import DETECTION_KEYS, Stages, Trained, model_digest, settings
from fsda_core.errors import UserError
from fsda_core.files import write_json
from fsda_core.log import logger

from .finetuning import finetune
from .generated_set import load_generated, twins_of
from .label_head import fit_head, load_head
from .label_head.storage import HEAD_FILE
from .labelling import LabelSet, label
from .metrics import measure, metrics_table
from .restyling import Guidance, adapt_generator
from .scenes import survey
from .stylegan2 import Gan, load_gan
from .stylegan2.run import GENERATOR_FILE
from .synthesis import synthesize

TWIN = "twin"
FACTORY = "factory"  # the method's name, beside the baselines'
_MODEL, _LABELS, _IMAGES = run_folder.FINAL_MODEL, "labels.json", "images.json"


class FactoryChain:
    """
    A stage runs when its result is first wanted, after those that it needs. Up to fine-tuning they
    keep the detector's own class names, so that a person's labels hold under any class map.

    Args:
        labels: a label file, `twin`, or None for the page.
        training_cfg: other settings for the stages after labelling, such as another seed.
    """

    def __init__(
        self,
        cfg: CfgNode,
        stages: Stages,
        generator: str | Path,
        guidance: Guidance,
        labels: str | Path | None = None,
        training_cfg: CfgNode | None = None,
    ) -> None:
        self.stages, self.guidance, self._start, self._labels = stages, guidance, generator, labels
        self.mapped_cfg = (training_cfg or cfg).clone()
        self.mapped_cfg.DATASETS.TEST = ()  # scoring is a stage of its own
        self.cfg, self._labelling_cfg = self.mapped_cfg.clone(), cfg.clone()
        self.cfg.DATASETS.CLASS_MAP = self._labelling_cfg.DATASETS.CLASS_MAP = ""
        self.detector = _detector_digest(self.cfg)

    @cached_property
    def generator(self) -> str | Path:
        """Restyled, if there is guidance."""
        if not self.guidance:
            return self._start
        cfg, gan = self._labelling_cfg, load_gan(self._start)
        inputs = gan.identity() | self.guidance.identity() | settings(cfg, "SFFSDA.ADAPT.")
        work = partial(adapt_generator, cfg, gan, self.guidance, resume=True)
        return self.stages.run("adapt", inputs, GENERATOR_FILE, work)

    @cached_property
    def gan(self) -> Gan:
        return load_gan(self.generator).to(self.cfg.MODEL.DEVICE)

    def measure(self) -> dict[str, Any]:
        cfg, guidance = self._labelling_cfg, self.guidance
        if not (guidance and cfg.SFFSDA.METRICS.ENABLED):
            return {}
        inputs = {"generator": self.gan.fingerprint(), **guidance.identity()}
        inputs |= settings(cfg, "SFFSDA.METRICS.", "SFFSDA.TRUNCATION", "SFFSDA.ADAPT.CROP_SCALE")

        def work(folder: Path) -> None:
            write_json(folder / "metrics.json", measure(cfg, self.gan, guidance), indent=2)

        try:
            file = self.stages.run("measure", inputs, "metrics.json", work)
        except UserError as error:  # offline, say. No later stage needs the figures
            logger.warning(f"The images are not measured. {error}")
            return {}
        logger.info(metrics_table(metrics := json.loads(file.read_bytes())))
        return metrics

    @cached_property
    def labels(self) -> LabelSet:
        file = self._label() if self._labels in (None, TWIN) else Path(str(self._labels))
        labels = LabelSet.read_for(file.expanduser(), self.gan, self.generator)
        return labels.only(self._labelling_cfg.SFFSDA.LABELS.CLASSES)

    def _label(self) -> Path:
        cfg, gan, twin = self._labelling_cfg, self.gan, self._labels == TWIN
        # A person's labels hold for as long as the generator does.
        twins = {"twins": gan.twin.fingerprint()}
        inputs: dict[str, Any] = {"generator": gan.fingerprint(), **twins}
        if twin:
            inputs["detector"] = _detector_digest(cfg)
            inputs |= settings(cfg, "SFFSDA.LABELS.", "SFFSDA.TRUNCATION", *DETECTION_KEYS)

        def work(folder: Path) -> None:
            path, drafts = folder / _LABELS, None
            if not (twin or path.exists()):
                drafts = self.stages.latest_superseded("label", twins, _LABELS)
            if not (twin and path.exists()):
                label(cfg, gan, self.generator, path, twin=twin, drafts=drafts)

        path = self.stages.run("twin-labels" if twin else "label", inputs, _LABELS, work)
        again = shlex.join(["fsda", "factory", "label", str(self.generator), "--out", str(path)])
        logger.info(f"To add or correct labels, run this and then the factory again:\n  {again}")
        return path

    @cached_property
    def synthesized(self) -> Path:
        cfg, gan = self.cfg, self.gan
        inputs = {"labels": self.labels.usable().digest(), **settings(cfg, "SFFSDA.HEAD.")}
        fit = partial(fit_head, cfg, gan, self.labels, resume=True)
        head = self.stages.run("fit", inputs, HEAD_FILE, fit)
        return self.stages.run(
            "synthesize",
            {"label head": file_digest(head), **settings(cfg, "SFFSDA.SYNTHESIS.")},
            _IMAGES,
            lambda out: synthesize(cfg, gan, *load_head(head, gan, self.generator), out, True),
        )

    @cached_property
    def backgrounds(self) -> Path | None:
        """Of the scenes, if there are target images and a detector to survey them."""
        cfg, targets = self._labelling_cfg, self.guidance.images
        if not (targets and self.detector and cfg.SFFSDA.SCENES.SHARE):
            return None
        inputs = {"detector": self.detector, "images": targets.image_digest()}
        inputs |= settings(cfg, "SFFSDA.SCENES.SCORE_THRESH", "SFFSDA.SCENES.DOUBT_THRESH")
        inputs |= settings(cfg, "SFFSDA.BATCH_NORM_PRIOR", "INPUT.MAX_SIZE_TRAIN", *DETECTION_KEYS)
        return self.stages.run(
            "survey", inputs, _IMAGES, lambda folder: survey(cfg, targets, folder, True)
        )

    def factory(self) -> Path:
        return self.finetune("finetune", self.synthesized, twins_of(self.synthesized))

    def finetune(self, name: str, data: Path, twins: Sequence[Path]) -> Path:
        cfg = self.mapped_cfg
        backgrounds = self.backgrounds or cfg.SFFSDA.SCENES.BACKGROUNDS
        inputs = {
            "backgrounds": load_generated(backgrounds, cfg).digest() if backgrounds else None,
            "detector": _detector_digest(cfg),
            "training set": [load_generated(file, cfg).digest() for file in (data, *twins)],
            **settings(cfg, "MODEL.", "INPUT.", "SOLVER.", "DATALOADER.", "TEST."),
            **settings(cfg, "SFFSDA.GUARD.", "SFFSDA.MAX_TILES", "SFFSDA.LABELS.SCORE_THRESH"),
            **settings(cfg, "SFFSDA.SCENES."),
        }
        work = partial(finetune, cfg, data, resume=True, twins=twins, backgrounds=backgrounds)
        return self.stages.run(name, inputs, _MODEL, work)

    def source_detector(self) -> Path:
        """In our format, so that it can be handed over."""
        cfg = self.mapped_cfg

        def work(folder: Path) -> None:
            source = read_checkpoint(cfg.MODEL.WEIGHTS)
            save_checkpoint(folder / _MODEL, cfg, source.build(cfg), threshold=source.threshold)

        inputs = {"detector": _detector_digest(cfg), **settings(cfg, *DETECTION_KEYS)}
        return self.stages.run("source", inputs, _MODEL, work)

    def score(self, method: str, model: Path, test: Dataset) -> Trained:
        """All methods have one cap and one size."""
        cfg = self.mapped_cfg.clone()
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, test.most_boxes())
        return self.stages.score(method, model, test, cfg)


def _detector_digest(cfg: CfgNode) -> str | None:
    return model_digest(cfg.MODEL.WEIGHTS, cfg) if cfg.MODEL.WEIGHTS else None
