"""From DATA to a :class:`Dataset`: the steps that all formats share."""

from collections import defaultdict
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from .. import limits
from ..errors import UserError
from .class_map import ClassMap
from .classes import class_key, differing_by_case
from .dataset import Dataset
from .entries import Labels
from .image_search import locate_images
from .images import PixelRule
from .intensity import with_intensity_range
from .problems import Problems
from .readers import read_labels
from .readers.choice import IMAGES
from .readers.registered import read_registered
from .records import make_records
from .request import Request, Role


def load_dataset(data: str | Path, role: Role = Role.ANY, cfg: CfgNode | None = None) -> Dataset:
    """
    Read a registered set, or labels or images in any format of docs/data.md.

    Args:
        cfg: for `DATASETS.CLASS_MAP` and `INPUT.PIXELS`.
    """
    problems = Problems()
    dataset = read_dataset(data, role, cfg, problems)
    problems.report()
    return dataset


def read_dataset(data: str | Path, role: Role, cfg: CfgNode | None, problems: Problems) -> Dataset:
    """As much of the set as is sound. It raises only if nothing can be read."""
    if str(data) in DatasetCatalog:
        request, labels = Request(Path(data), role, problems=problems), read_registered(str(data))
    else:
        request = Request.parse(str(data), role, problems)
        labels = read_labels(request)
    name = str(data)
    if not labels.entries and not problems.errors:
        problems.sum_up(name)
        causes, problems.warnings = problems.warnings, []
        raise UserError("\n".join([f"{name} lists no images.", *causes]))
    used = dict.fromkeys(box.name for entry in labels.entries for box in entry.boxes)
    own_names = list(labels.classes | used)
    if len(own_names) > limits.CLASSES:
        raise UserError(f"{name} has over {limits.CLASSES} classes. Check its class names.")
    class_map = ClassMap.read(cfg.DATASETS.CLASS_MAP if cfg else "")
    spellings = _spellings(labels, own_names, class_map, problems)
    distinct = list(dict.fromkeys(spellings.values()))
    renamed = dict(zip(distinct, class_map.rename(distinct), strict=True))
    classes = {new: i for i, new in enumerate(dict.fromkeys(filter(None, renamed.values())))}
    indices = {own: classes[new] for own in own_names if (new := renamed[spellings[own]])}
    # Of names that are one class, that which has boxes gives the id.
    ordered = sorted(indices, key=used.__contains__)
    ids = {indices[own]: id for own in ordered if (id := labels.classes.get(own)) is not None}

    pairs = locate_images(request, labels)
    records = make_records(name, labels, pairs, indices, PixelRule.from_config(cfg), problems)
    problems.sum_up(name)
    dataset = Dataset(
        name,
        records,
        list(classes),
        [ids.get(index, index + 1) for index in classes.values()],
        labels.format != IMAGES,
        labels.format,
        own_names,
        [split for split, chosen in request.splits.items() if not chosen],
    )
    return with_intensity_range(dataset, cfg, problems, role in (Role.SOURCE, Role.SHOTS))


def _spellings(
    labels: Labels, names: list[str], class_map: ClassMap, problems: Problems
) -> dict[str, str]:
    """Each name's class. Names that differ by case are one, unless some file has both."""
    if not (alike := differing_by_case(names)):
        return {name: name for name in names}
    by_file = defaultdict[str, set[str]](set)
    for entry in labels.entries:
        by_file[entry.label_file] |= {box.name for box in entry.boxes}
    declared = differing_by_case(labels.classes) | differing_by_case(class_map.targets)
    apart = declared.union(*map(differing_by_case, by_file.values()))
    first = {class_key(name): name for name in reversed(names)}
    for name in names:
        if (key := class_key(name)) in alike and key not in declared and name != first[key]:
            verb = "kept apart" if key in apart else "merged"
            text = verb + " {} pairs of names that differ only by case. A class map can change that"
            problems.tally(text, f"{first[key]} and {name}")
    return {name: name if class_key(name) in apart else first[class_key(name)] for name in names}
