"""Matching a set's entries with image files."""

import os
from collections.abc import Sequence

from ..errors import some_of
from .finder import Finder, image_folders_of
from .readers.labels import Entry, Labels
from .request import Request


def locate_images(request: Request, labels: Labels) -> list[tuple[Entry, str]]:
    """The entries whose images are found, each with its file."""
    finder, problems, entries = Finder(), request.problems, labels.entries
    files: dict[int, str | None] = {}
    for index, entry in enumerate(entries):
        entry.name = entry.name.replace("\\", "/")
        if entry.label_file and not request.images:
            folder, name = os.path.split(os.path.splitext(entry.label_file)[0])
            with problems.at(entry.label_file):
                files[index] = None
                if file := finder.in_folders([folder, *image_folders_of(folder)], name):
                    files[index] = file
                else:
                    del files[index]
    if rest := {index: entry for index, entry in enumerate(entries) if index not in files}:
        folders = [request.images] if request.images else labels.folders
        found = _search(
            request,
            finder,
            list(dict.fromkeys(map(str, folders))),
            list(rest.values()),
            len(entries),
        )
        files |= dict(zip(rest, found, strict=True))

    pairs = [(entry, file) for index, entry in enumerate(entries) if (file := files[index])]
    owners: dict[str, str] = {}
    for entry, file in pairs:
        if (other := owners.setdefault(file, own := entry.label_file or entry.name)) != own:
            problems.errors.append(f"{other} and {own} both lead to {file}. Correct or remove one.")
    if repeated := len(pairs) - len(owners):
        problems.warnings.append(f"{request.path}: {repeated} entries repeat another's image.")
    if labels.whole_folders:
        beside = {os.path.dirname(file) for file in owners}
        names = (
            os.path.join(f, n)
            for f in sorted(beside)
            for ns in finder.listing(f).values()
            for n in ns
        )
        if others := [os.path.basename(file) for file in names if file not in owners]:
            problems.warnings.append(
                f"{request.path}: left out {len(others)} images with no label file "
                f"({some_of(sorted(others), 3)}). An empty file would mean no objects."
            )
    return pairs


def _search(
    request: Request, finder: Finder, folders: Sequence[str], entries: Sequence[Entry], total: int
) -> Sequence[str | None]:
    """In the first folder that has them all, or else in the one that has most."""
    if not any(entry.label_file for entry in entries):
        for folder in folders:
            exact = [os.path.normpath(os.path.join(folder, entry.name)) for entry in entries]
            elsewhere = request.images and any(os.path.isabs(entry.name) for entry in entries)
            if not elsewhere and all(map(os.path.isfile, exact)):
                return exact

    def find(folder: str, entry: Entry) -> str | None:
        if not request.images and os.path.isabs(entry.name) and os.path.isfile(entry.name):
            return entry.name
        names = [os.path.splitext(entry.label_file)[0], entry.name]
        return next(filter(None, (finder.under(folder, name) for name in names if name)), None)

    best: list[str | None] = []
    nearest = folders[0]
    for folder in filter(os.path.isdir, folders):
        found = [find(folder, entry) for entry in entries]
        if not best or found.count(None) < best.count(None):
            best, nearest = found, folder
        if all(best):
            return best
    best = best or [None] * len(entries)
    missing = [entry.name for entry, file in zip(entries, best, strict=True) if not file]
    request.problems.errors.append(
        f"{request.path}: {len(missing)} of its {total} images are not in {nearest}: "
        f"{some_of(missing, 3)}. Put them there, correct their names, or name their folder, as in "
        f"{request.path.name}::images=DIR."
    )
    return best
