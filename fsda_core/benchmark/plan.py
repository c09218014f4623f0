"""The file that lists what `fsda benchmark accuracy` runs. docs/benchmarking.md describes it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog

from ..errors import UserError, some_of
from ..model_zoo import DETECTORS, GENERATORS
from ..modeling.dinov2 import STARTS
from ..parsing import read_yaml
from .plan_fields import Fields

_PLAN_KEYS = (
    *("command", "pairs", "only", "shot_sets", "methods", "reference", "score"),
    *("weights", "size", "source_steps", "steps", "settings"),
)
_PAIR_KEYS = ("source", "shots", "test", "class_map")
_ROW_KEYS = ("method", "settings", "shots")
# Those that only one command has: of the plan, of a pair and of a row.
_OWN_KEYS = {
    "adapt": (("test", "speed"), ("groups",), ("other_half",)),
    "factory": (
        ("seeds",),
        ("detector", "generator", "source_text", "target_text", "labels"),
        ("guidance", "labels", "detector"),
    ),
}
_MOST_SEEDS = 100


@dataclass(frozen=True)
class Pair:
    """Each set is DATA. The factory's has a `generator`, and may have a `detector` for `source`."""

    source: str | None
    shots: list[str]
    test: str
    class_map: str | None
    detector: str | None
    generator: str | None
    source_text: str | None
    target_text: str | None
    labels: str | None
    groups: str | None


@dataclass(frozen=True)
class Row:
    """
    Attributes:
        settings: `KEY VALUE` pairs for the stages after the source stage.
        shots: how many images to take, from the shot set and then from the following ones.
        other_half: what becomes of the test images that are not scored. "labelled": they are the
            shots. "unlabelled": a further stage trains on them. "unused": that stage without them.
            "true-labels": that stage with their own labels in the place of the teacher's.
            "random" and "suggested": the shots are chosen from them, by chance or `fsda suggest`.
        guidance: "images", "text" or "none", where the generator is not to get all the pair has.
        labels: in the place of the pair's.
    """

    method: str
    settings: list[Any]
    shots: int | None
    other_half: str | None
    guidance: str | None
    labels: str | None
    new_detector: bool


@dataclass(frozen=True)
class Plan:
    """`settings` apply to every stage. The other attributes are the file's keys."""

    name: str
    command: str
    pairs: dict[str, Pair]
    rows: dict[str, Row]
    reference: str
    score: str
    shot_sets: int | None
    seeds: int
    test: str
    speed: bool
    weights: str | None
    size: int | None
    source_steps: int | None
    steps: int | None
    settings: list[Any]

    def shot_set_turns(self) -> Iterator[tuple[int, list[str]]]:
        """Each shot set's index, and the pairs that have it. So an early table shows every pair."""
        most = max(len(pair.shots) for pair in self.pairs.values())
        for index in range(min(most, self.shot_sets or most)):
            yield index, [name for name, pair in self.pairs.items() if index < len(pair.shots)]


def read_plan(path: Path, data: Path | None = None) -> Plan:
    """Paths start at `data` if it is given, and otherwise, as `labels` do, at the plan."""
    every_key = (*_PLAN_KEYS, *(key for own, _, _ in _OWN_KEYS.values() for key in own))
    fields = Fields(read_yaml(path), str(path), (*every_key, "base"))
    if base := fields.text("base"):
        inherited = Fields(read_yaml(path.parent / base), str(path.parent / base), every_key)
        fields.values = inherited.values | fields.values
    command = fields.choice("command", _OWN_KEYS) or "adapt"
    plan_keys, pair_keys, row_keys = _OWN_KEYS[command]
    place = f"{path} (command: {command})"
    fields = Fields(fields.values, place, (*_PLAN_KEYS, *plan_keys, "base"))
    folder = path.parent if data is None else data

    pairs = {}
    for name, content in fields.entries("pairs").items():
        if not re.fullmatch(r"\w[\w .-]{0,99}", name):
            raise UserError(
                f"{path}, pair {name}: the name is also a folder's. "
                "Use letters, digits, '-' and '.'."
            )
        pair = Fields(content, f"{place}, pair {name}", (*_PAIR_KEYS, *pair_keys))
        pairs[name] = _read_pair(pair, command, folder, path.parent)
    only = fields.texts("only") or list(pairs)
    if unknown := [name for name in only if name not in pairs]:
        raise UserError(f"{path}: 'only' names {some_of(unknown)}, which 'pairs' does not list.")
    rows = {}
    for name, content in fields.entries("methods").items():
        row = Fields(content or {}, f"{place}, method {name}", (*_ROW_KEYS, *row_keys))
        rows[name] = _read_row(name, row, path.parent)
    test = fields.choice("test", ("whole", "half", "alternate")) or "whole"
    if test != "alternate" and any(pairs[name].groups for name in only):
        raise UserError(f"{path}: a pair's 'groups' divide its test set only by 'test: alternate'.")
    if test == "whole" and any(row.other_half for row in rows.values()):
        raise UserError(f"{path}: 'other_half' trains on test images, so it needs 'test: half'.")
    if (seeds := fields.count("seeds") or 1) > _MOST_SEEDS:
        raise UserError(f"{path}: 'seeds' is their number, and at most {_MOST_SEEDS}.")
    return Plan(
        name=path.stem,
        command=command,
        pairs={name: pairs[name] for name in only},
        rows=rows,
        reference=fields.choice("reference", rows) or next(iter(rows)),
        score=fields.text("score") or "AP",
        shot_sets=fields.count("shot_sets"),
        seeds=seeds,
        test=test,
        speed=fields.choice("speed", ("yes", "no")) == "yes",
        weights=_file(folder, fields.text("weights"), "scratch", "imagenet", *STARTS, *DETECTORS),
        size=fields.count("size"),
        source_steps=fields.count("source_steps"),
        steps=fields.count("steps"),
        settings=fields.settings(),
    )


def _read_pair(fields: Fields, command: str, folder: Path, plan_folder: Path) -> Pair:
    source, shots, test = fields.text("source"), fields.texts("shots"), fields.text("test")
    detector, generator = fields.text("detector"), fields.text("generator")
    if command == "factory" and not (
        generator and shots and test and bool(source) ^ bool(detector)
    ):
        raise UserError(
            f"{fields.place} needs 'generator', 'shots', 'test', and 'source' or else 'detector'."
        )
    if not ((source or detector) and shots and test):
        raise UserError(f"{fields.place} needs 'source', 'shots' and 'test'.")
    return Pair(
        source=source and _under(folder, source),
        shots=[_under(folder, data) for data in shots],
        test=_under(folder, test),
        class_map=_file(folder, fields.text("class_map")),
        detector=_file(folder, detector, *DETECTORS),
        generator=_file(folder, generator, *GENERATORS),
        source_text=fields.text("source_text"),
        target_text=fields.text("target_text"),
        labels=_file(plan_folder, fields.text("labels"), "twin"),
        groups=fields.text("groups"),
    )


def _read_row(name: str, fields: Fields, plan_folder: Path) -> Row:
    other_half = fields.choice(
        "other_half", ("labelled", "unlabelled", "unused", "true-labels", "random", "suggested")
    )
    if other_half == "labelled" and fields.count("shots"):
        raise UserError(
            f"{fields.place}: the labelled half takes the shots' place. Remove 'shots'."
        )
    return Row(
        method=fields.text("method") or name,
        settings=fields.settings(),
        shots=fields.count("shots"),
        other_half=other_half,
        guidance=fields.choice("guidance", ("images", "text", "none")),
        labels=_file(plan_folder, fields.text("labels"), "twin"),
        new_detector=fields.choice("detector", ("source", "new")) == "new",
    )


def _file(folder: Path, path: str | None, *names: str) -> str | None:
    """`names` stand for themselves."""
    return path if path is None or path in names else str(folder / Path(path).expanduser())


def _under(folder: Path, data: str) -> str:
    def located(path: str) -> str:
        return str(folder / Path(path).expanduser())

    if data in DatasetCatalog:
        return data
    name, *options = data.split("::")
    options = [re.sub("(?<=^images=).+", lambda found: located(found[0]), o) for o in options]
    return "::".join([located(name), *options])
