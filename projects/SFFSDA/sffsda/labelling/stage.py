"""`fsda factory label`."""

from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode

from fsda_core.checkpoint import read_checkpoint
from fsda_core.data.classes import merge_classes
from fsda_core.errors import UserError, some_of
from fsda_core.files import locked_file
from fsda_core.labelling import DRAFT, REJECTED, serve_page
from fsda_core.log import logger

from ..stylegan2 import Gan
from .drafts import draft_labels
from .label_set import TWIN, LabelSet
from .store import GeneratedImages

_SPARES = 3  # times the wanted count, so that a person can reject freely


def label(
    cfg: CfgNode,
    gan: Gan,
    gan_name: str | Path,
    path: Path,
    *,
    twin: bool = False,
    drafts: Path | None = None,
) -> LabelSet:
    """
    Create the label file `path`, or go on with it, and serve the page until Done is pressed.

    Args:
        twin: no page; take the boxes that the detector in `MODEL.WEIGHTS` finds in the twins.
        drafts: another generator's label file, whose latents and boxes a new file starts from.
    """
    settings = cfg.SFFSDA.LABELS
    with locked_file(path):
        if twin and path.exists():
            raise UserError(
                f"{path} exists, and twin labels would replace it. Choose another file."
            )
        if twin:
            labels = _twin_labels(cfg, gan, gan_name)
            labels.write(path)
        else:
            store = GeneratedImages(path, open_labels(cfg, gan, gan_name, path, drafts), gan)
            serve_page(store, settings.COUNT, settings.PORT)
            labels = store.label_set
    logger.info(f"Labels: {path} ({labels.summary()})")
    return labels


def open_labels(
    cfg: CfgNode, gan: Gan, gan_name: str | Path, path: Path, drafts: Path | None = None
) -> LabelSet:
    """The label file `path`, which is made, or filled up with drafts, to the wanted count."""
    with locked_file(path):
        labels = _filled_up(cfg, gan, gan_name, path, drafts)
        labels.write(path)
    return labels


def _filled_up(
    cfg: CfgNode, gan: Gan, gan_name: str | Path, path: Path, drafts: Path | None
) -> LabelSet:
    wanted, labels = cfg.SFFSDA.LABELS.COUNT, None
    if path.exists():
        if drafts:
            raise UserError(
                f"{path} exists, and --drafts starts a new file. Choose another one, or leave out "
                "--drafts to go on with it."
            )
        labels = LabelSet.read_for(path, gan, gan_name)
    elif drafts:
        labels = _as_drafts(drafts, gan, gan_name)
    old = labels.samples if labels else []
    if labels is None or sum(sample.status != REJECTED for sample in old) < wanted:
        if labels:
            cfg = cfg.clone()
            cfg.SFFSDA.TRUNCATION = labels.truncation
        detector = read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg) if cfg.MODEL.WEIGHTS else None
        new = draft_labels(cfg, gan, detector, len(old) + _SPARES * wanted)
        known = [sample.z for sample in old]
        classes = merge_classes(labels.classes if labels else [], new.classes)
        labels = replace(new, samples=old + [s for s in new.samples if s.z not in known])
        labels = labels.edited(classes, list(map(vars, labels.samples)))
    return labels


def _as_drafts(path: Path, gan: Gan, gan_name: str | Path) -> LabelSet:
    old = LabelSet.read(path)
    if tuple(old.size) != gan.size or old.z().shape[1:] != (gan.generator.z_size,):
        raise UserError(f"The images or latents of {path} have another size than {gan_name}'s.")
    samples = [s if s.status == REJECTED else replace(s, status=DRAFT) for s in old.samples]
    return replace(old, generator=gan.fingerprint(), samples=samples)


def _twin_labels(cfg: CfgNode, gan: Gan, gan_name: str | Path) -> LabelSet:
    if not cfg.MODEL.WEIGHTS:
        raise UserError("Twin labels are the source detector's boxes: give --detector.")
    settings, detector = cfg.SFFSDA.LABELS, read_checkpoint(cfg.MODEL.WEIGHTS).build(cfg)
    labels = draft_labels(cfg, gan, detector, settings.COUNT, TWIN)
    if not labels.usable().classes:
        raise UserError(
            f"{cfg.MODEL.WEIGHTS} finds no {some_of(labels.classes)} with a score of "
            f"{settings.SCORE_THRESH} in the images of {gan_name}. Label them on the page, or "
            "lower SFFSDA.LABELS.SCORE_THRESH."
        )
    return labels
