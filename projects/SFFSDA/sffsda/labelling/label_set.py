"""Our label file, described in docs/labelling.md."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from fsda_core.data.classes import missing_classes
from fsda_core.errors import UserError, require_format, some_of
from fsda_core.files import write_json
from fsda_core.labelling import ACCEPTED, DRAFT, REJECTED, Box
from fsda_core.labelling.labels import checked_boxes, checked_classes
from fsda_core.parsing import read_json

from ..stylegan2 import Gan

FORMAT_VERSION = 1
TWIN = "twin"  # the file's word for unreviewed boxes, which the source detector found in the twin
STATUSES = (DRAFT, ACCEPTED, TWIN, REJECTED)


@dataclass(frozen=True)
class LabelledLatent:
    z: list[float]
    status: str = DRAFT
    boxes: list[Box] = field(default_factory=list)


@dataclass(frozen=True)
class LabelSet:
    """Boxes on the images that one generator, with its stored noise, draws from these latents."""

    generator: str  # its fingerprint
    size: Sequence[int]
    truncation: float
    classes: list[str]  # on offer; some may have no box
    samples: list[LabelledLatent]

    @classmethod
    def read(cls, path: Path) -> "LabelSet":
        content = read_json(path)
        if isinstance(content, dict) and "annotations" in content:
            raise UserError(f"{path} is a COCO file. Bring it in with `factory label --import`.")
        require_format(content, FORMAT_VERSION, path, "a label file of the factory", key="samples")
        try:
            latents = [LabelledLatent(list(map(float, s["z"]))) for s in content["samples"]]
            width, height = map(int, content["size"])
            truncation = float(content["truncation"])
            blank = cls(str(content["generator"]), (width, height), truncation, [], latents)
            if not (blank.z().isfinite().all() and math.isfinite(truncation)):
                raise ValueError("a latent is not finite")
            return blank.edited(content["classes"], content["samples"])
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(f"{path} is damaged: {fault}. Correct it, or label again.") from error

    @classmethod
    def read_for(cls, path: Path, gan: Gan, gan_name: str | Path) -> "LabelSet":
        labels = cls.read(path)
        if labels.generator != (own := gan.fingerprint()):
            raise UserError(
                f"{path} labels the images of another generator ({labels.generator[:12]}), not "
                f"those of {gan_name} ({own[:12]}). Use that generator, or label this one's; "
                f"`fsda factory label --drafts {path}` starts from these boxes."
            )
        if {len(sample.z) for sample in labels.samples} != {gan.generator.z_size}:
            raise UserError(f"{path} is damaged: its latents are not those of {gan_name}.")
        return labels

    def write(self, path: Path) -> None:
        write_json(path.resolve(), {"format_version": FORMAT_VERSION, **asdict(self)})

    def edited(self, classes: Sequence[Any], samples: Sequence[Any]) -> "LabelSet":
        """With these classes, and each sample's `status` and `boxes`. Raises ValueError."""
        classes, edited = checked_classes(classes), []
        for number, (old, new) in enumerate(zip(self.samples, samples, strict=True), start=1):
            if new["status"] not in STATUSES:
                raise ValueError(f"sample {number}'s status must be one of {', '.join(STATUSES)}")
            boxes = checked_boxes(new["boxes"], classes, self.size, f"sample {number}")
            edited.append(replace(old, status=new["status"], boxes=boxes))
        return replace(self, classes=classes, samples=edited)

    def usable(self) -> "LabelSet":
        """The samples to learn from, and the classes that they show."""
        samples = [sample for sample in self.samples if sample.status in (ACCEPTED, TWIN)]
        shown = {box.name for sample in samples for box in sample.boxes}
        return replace(self, classes=[n for n in self.classes if n in shown], samples=samples)

    def only(self, classes: Sequence[str]) -> "LabelSet":
        """Without the boxes of other classes. With no `classes`, as it is."""
        dropped = missing_classes(self.classes, classes) if classes else []
        if classes and (unknown := missing_classes(classes, self.usable().classes)):
            raise UserError(f"SFFSDA.LABELS.CLASSES has {some_of(unknown)}, and no label is one.")
        kept = ([box for box in s.boxes if box.name not in dropped] for s in self.samples)
        samples = [replace(s, boxes=boxes) for s, boxes in zip(self.samples, kept, strict=True)]
        return replace(self, samples=samples)

    def summary(self) -> str:
        samples = self.usable().samples
        counts = Counter(box.name for sample in samples for box in sample.boxes)
        boxes = some_of((f"{count} {name}" for name, count in counts.items()), 12)
        return f"{len(samples)} labelled images, {boxes or 'no boxes'}"

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()

    def name_of(self, sample: LabelledLatent) -> str:
        """A name is all that survives another tool, so it carries the generator and the latent."""
        identity = repr((self.generator, self.truncation, sample.z))
        return f"label-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    def z(self) -> Tensor:
        return torch.tensor([sample.z for sample in self.samples])

    def instances(self) -> list[Instances]:
        return [
            Instances(
                tuple(self.size[::-1]),
                gt_boxes=Boxes(torch.tensor([box[1:] for box in sample.boxes])),
                gt_classes=torch.tensor([self.classes.index(b.name) for b in sample.boxes]).long(),
            )
            for sample in self.samples
        ]
