"""The factory's stages, each with the inputs that decide its result."""

import json
import shlex
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.config import flatten
from fsda_core.data import Dataset, load_dataset
from fsda_core.engine import run_folder
from fsda_core.errors import UserError
from fsda_core.evaluation import Scores, evaluate
from fsda_core.evaluation.evaluate import DETECTIONS
from fsda_core.files import write_json
from fsda_core.log import logger

from .finetuning import finetune
from .label_head import fit_head, load_head
from .label_head.storage import HEAD_FILE
from .labelling import LabelSet, label
from .metrics import measure, metrics_table
from .restyling import Guidance, adapt_generator
from .scenes import survey
from .stages import Stages, file_digest
from .stylegan2 import Gan
from .stylegan2.run import GENERATOR_FILE
from .synthesis import synthesize

TWIN = "twin"
FACTORY = "factory"  # the method's name, beside the baselines'
_MODEL, _LABELS, _IMAGES = run_folder.FINAL_MODEL, "labels.json", "images.json"
# What decides a detector's boxes, besides its file.
DETECTION_KEYS = (
    "MODEL.",
    "TEST.",
    "INPUT.FORMAT",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.PIXELS.",
    "INPUT.TILES.",
)


class Pipeline:
    def __init__(self, cfg: CfgNode, stages: Stages) -> None:
        self.cfg = cfg = cfg.clone()
        cfg.DATASETS.TEST = ()  # scoring is a stage of its own
        self.stages = stages
        self.mapped = cfg.clone()
        cfg.DATASETS.CLASS_MAP = ""
        weights = cfg.MODEL.WEIGHTS
        self.detector = file_digest(read_checkpoint(weights).path) if weights else None

    def adapt(self, gan: Gan, guidance: Guidance) -> Path:
        inputs = gan.identity() | guidance.identity() | self.settings("SFFSDA.ADAPT.")
        return self.stages.run(
            "adapt",
            inputs,
            GENERATOR_FILE,
            lambda folder: adapt_generator(self.cfg, gan, guidance, folder, resume=True),
        )

    def measure(self, gan: Gan, guidance: Guidance) -> dict[str, Any]:
        if not self.cfg.SFFSDA.METRICS.ENABLED:
            return {}
        inputs = {"generator": gan.fingerprint(), **guidance.identity()}
        inputs |= self.settings("SFFSDA.METRICS.", "SFFSDA.TRUNCATION", "SFFSDA.ADAPT.CROP_SCALE")

        def work(folder: Path) -> None:
            write_json(folder / "metrics.json", measure(self.cfg, gan, guidance), indent=2)

        try:
            file = self.stages.run("measure", inputs, "metrics.json", work)
        except UserError as error:  # offline, say. No later stage needs the figures
            logger.warning(f"The images are not measured. {error}")
            return {}
        logger.info(metrics_table(metrics := json.loads(file.read_bytes())))
        return metrics

    def label(self, gan: Gan, gan_name: str | Path, labels: str | Path | None) -> LabelSet:
        if labels not in (None, TWIN):
            return LabelSet.read_for(Path(str(labels)).expanduser(), gan, gan_name)
        # A person's labels hold for as long as the generator does.
        scenes = {"twins": gan.twin.fingerprint()}
        inputs: dict[str, Any] = {"generator": gan.fingerprint(), **scenes}
        if labels == TWIN:
            inputs["detector"] = self.detector
            inputs |= self.settings("SFFSDA.LABELS.", "SFFSDA.TRUNCATION", *DETECTION_KEYS)

        def work(folder: Path) -> None:
            path, drafts = folder / _LABELS, None
            if labels is None and not path.exists():
                drafts = self.stages.latest_superseded("label", scenes, _LABELS)
            if labels is None or not path.exists():
                label(self.cfg, gan, gan_name, path, twin=labels == TWIN, drafts=drafts)

        path = self.stages.run("twin-labels" if labels else "label", inputs, _LABELS, work)
        again = shlex.join(["fsda", "factory", "label", str(gan_name), "--out", str(path)])
        logger.info(f"To add or correct labels, run this and then the factory again:\n  {again}")
        return LabelSet.read_for(path, gan, gan_name)

    def fit(self, gan: Gan, labels: LabelSet) -> Path:
        inputs = {"labels": labels.usable().digest(), **self.settings("SFFSDA.HEAD.")}
        return self.stages.run(
            "fit", inputs, HEAD_FILE, lambda folder: fit_head(self.cfg, gan, labels, folder, True)
        )

    def synthesize(self, gan: Gan, gan_name: str | Path, head: Path) -> Path:
        inputs = {"label head": file_digest(head), **self.settings("SFFSDA.SYNTHESIS.")}
        return self.stages.run(
            "synthesize",
            inputs,
            _IMAGES,
            lambda folder: synthesize(self.cfg, gan, *load_head(head, gan, gan_name), folder, True),
        )

    def survey(self, targets: Dataset | None) -> Path | None:
        """The scenes' backgrounds, if there are target images and a detector to look at them."""
        if not (targets and self.detector and self.cfg.SFFSDA.SCENES.SHARE):
            return None
        inputs = {"detector": self.detector, "images": targets.image_digest()}
        inputs |= self.settings("SFFSDA.SCENES.SCORE_THRESH", "SFFSDA.SCENES.DOUBT_THRESH")
        inputs |= self.settings("SFFSDA.BATCH_NORM_PRIOR", "INPUT.MAX_SIZE_TRAIN", *DETECTION_KEYS)
        return self.stages.run(
            "survey", inputs, _IMAGES, lambda folder: survey(self.cfg, targets, folder, True)
        )

    def finetune(
        self, name: str, data: Path, twins: Sequence[Path], backgrounds: Path | None
    ) -> Path:
        backgrounds = backgrounds or self.cfg.SFFSDA.SCENES.BACKGROUNDS
        inputs = {
            "backgrounds": load_dataset(backgrounds).digest() if backgrounds else None,
            "detector": self.detector,
            "training set": [load_dataset(file).digest() for file in (data, *twins)],
            **self.settings("MODEL.", "INPUT.", "SOLVER.", "DATALOADER.", "TEST."),
            **self.settings("SFFSDA.GUARD.", "SFFSDA.MAX_TILES", "SFFSDA.LABELS.SCORE_THRESH"),
            **self.settings("SFFSDA.SCENES."),
        }
        work = partial(
            finetune, self.mapped, data, resume=True, twins=twins, backgrounds=backgrounds
        )
        return self.stages.run(name, inputs, _MODEL, work)

    def score(self, method: str, model: Path, test: Dataset) -> tuple[Scores, Path]:
        """With the file of its detections."""
        checkpoint = read_checkpoint(model)
        # One cap and one size for all methods.
        cfg = self.mapped.clone()
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, test.most_boxes())
        inputs = {"model": file_digest(checkpoint.path), "test set": test.digest()}
        ids = repr([record["image_id"] for record in test.records])
        inputs |= {"ids": sha256(ids.encode()).hexdigest(), **self.settings(*DETECTION_KEYS)}

        def work(folder: Path) -> None:
            (scores,) = evaluate(cfg, checkpoint.build(cfg), [test], folder).values()
            write_json(folder / "scores.json", scores, indent=2)

        file = self.stages.run(f"scores/{method}", inputs, "scores.json", work)
        return json.loads(file.read_bytes()), next(file.parent.glob(f"*/{DETECTIONS}"))

    def settings(self, *prefixes: str) -> dict[str, Any]:
        """The seed and the keys that begin so, except those that change no result."""
        return {
            key: value
            for key, value in flatten(self.cfg).items()
            if key.startswith(("SEED", *prefixes))
            and not key.endswith(
                ("CHECKPOINT_PERIOD", "PORT", "BACKGROUNDS", *run_folder.FREE_KEYS)
            )
        }
