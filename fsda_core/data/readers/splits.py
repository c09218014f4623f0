"""The splits of a folder that no index divides: its subfolders, its files' names, or its lists."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PureWindowsPath

from ...errors import UserError
from ...parsing import read_lines
from ..folders import image_stem
from ..request import Request, split_kind

_FILLER = re.compile(r"[-_ ]?(data|set|split|dev)$", re.IGNORECASE)


def splits_by_name(
    request: Request, folder: Path, files: Collection[Path], whole_sets: Collection[Path] = ()
) -> dict[Path, str]:
    """A subfolder such as `val`, or a word in a whole set's name, as in `instances_val.json`."""

    def split_of(file: Path, loosely: bool) -> str:
        parents = file.parts[len(folder.parts) : -1]
        words = [*parents, *(re.split(r"[_.-]", file.stem) if file in whole_sets else ())]
        words += [re.split(r"[-_ ]", _FILLER.sub("", name))[-1] for name in parents if loosely]
        asked = [word for word in words if word and word.lower() == request.split.lower()]
        return next(iter(asked or filter(split_kind, words)), "")

    # `night_train` or `test_set` alone may mean anything. Together they are splits.
    loose = {file: split_of(file, loosely=True) for file in files}
    return loose if _divide(loose.values()) else {f: split_of(f, loosely=False) for f in files}


def in_lists(request: Request, files: Iterable[Path], labelled: Sequence[Path]) -> Sequence[Path]:
    """The label files that the chosen lists name, if `files` has `train.txt` and the like."""
    stems = Counter(file.stem for file in labelled)
    lists = {
        file: {image_stem(PureWindowsPath(line).name) for _, line in read_lines(file)} & set(stems)
        for file in files
        if file.suffix.lower() == ".txt"
        and split_kind(file.stem)
        and file.parent.name not in ("Action", "Layout", "Segmentation")  # VOC's other tasks
    }
    names = sorted({file.stem for file, listed in lists.items() if listed})
    if not _divide(names):
        return labelled
    chosen = request.choose_splits(names)
    wanted = {stem: file for file in lists if file.stem in chosen for stem in lists[file]}
    if twice := [stem for stem in wanted if stems[stem] > 1]:
        raise UserError(
            f"{request.path} has several label files called {min(twice)}, so its lists do not "
            f"divide it clearly. Name a list, such as {wanted[min(twice)]}."
        )
    for stem in sorted(set(stems).difference(*lists.values())):
        request.problems.tally("left out {} label files that are in no list", stem)
    return [file for file in labelled if file.stem in wanted]


def _divide(names: Iterable[str]) -> bool:
    return len({split_kind(name) for name in set(names)} - {""}) > 1
