"""Finding the image that each entry names. No other file stands in for it without a word."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import some_of
from .entries import Entry, Labels
from .folders import Listings, image_folders_of, image_stem, name_key
from .request import Request

Lookup = Callable[[str, str], str | None]  # a folder and a bare name -> the file


class Match(NamedTuple):
    name: str  # as :func:`_plain` spells it
    file: str
    dropped: tuple[str, ...] = ()  # the folders at the start of `name` that `file` is not in


def locate_images(request: Request, labels: Labels) -> list[tuple[Entry, str]]:
    """The entries whose images are found, each with its file, and each file once."""
    listings, problems, entries = Listings(), request.problems, labels.entries
    files: dict[int, str | None] = {}
    for index, entry in enumerate(() if request.images else entries):
        files[index] = None  # stays if the name is ambiguous
        with problems.at(entry.label_file):
            if file := entry.file or _beside_its_labels(listings, entry):
                files[index] = file
            else:
                del files[index]

    if rest := {index: entry for index, entry in enumerate(entries) if index not in files}:
        folder, matches = search(
            [request.images] if request.images else labels.folders,
            [(entry.name, entry.alias) for entry in rest.values()],
            listings.image,
            anywhere=not request.images,
        )
        matches = without_stand_ins(request, matches, others_in_place=bool(files))
        missing = []
        for (index, entry), match in zip(rest.items(), matches, strict=True):
            files[index] = match.file if match else None
            if match and not entry.label_file and _is_renamed(entry.name, match.file):
                text = "found {} images under another name or extension"
                problems.tally(text, f"{entry.name} as {match.file}")
            elif not match and entry.optional:
                problems.tally(
                    "left out {} frames that have neither boxes nor an image", entry.name
                )
            elif not match:
                missing.append(entry.label_file or entry.name)
        if missing:
            problems.errors.append(
                f"{request.path}: {len(missing)} of its {len(entries)} images are not in {folder}: "
                f"{some_of(missing, 3)}. Put them there, correct their names, or name their "
                f"folder, as in {request.path.name}::images=DIR."
            )

    owners = _owners(request, ((e, file) for i, e in enumerate(entries) if (file := files[i])))
    if labels.other_images is not None:
        beside = (f for d in sorted(set(map(os.path.dirname, owners))) for f in listings.images(d))
        for file in dict.fromkeys([*beside, *(() if request.images else labels.other_images)]):
            if file not in owners:
                problems.tally(labels.unlabelled_text, os.path.basename(file))
    return [(entry, file) for file, entry in owners.items()]


def search(
    folders: Sequence[Path], names: Sequence[Sequence[str]], lookup: Lookup, anywhere: bool = True
) -> tuple[Path, list[Match | None]]:
    """
    The folder that lacks the fewest files and needs the fewest names shortened, and their matches.

    Args:
        names: for each file, those that it may have, the likeliest first.
        anywhere: whether an absolute name may lead out of the folder.
    """

    def find(folder: str, name: str) -> Match | None:
        *parents, last = (name := _plain(name)).split("/")
        absolute = parents[:1] == [""]
        for count in range(absolute and not anywhere, len(parents) + 1):
            start = os.sep if absolute and not count else folder
            if file := lookup(os.path.join(start, *parents[count:]), last):
                return Match(name, file, tuple(parents[:count]))
        return None

    results, home = [], None
    for folder in dict.fromkeys(list(filter(os.path.isdir, folders)) or folders[:1]):
        if home and home not in folder.parents:
            continue  # a set that lacks some of its images must not take those of a set around it
        place = str(folder)
        matches = [next(filter(None, (find(place, n) for n in own if n)), None) for own in names]
        flaws = matches.count(None), sum(bool(match.dropped) for match in matches if match)
        results.append((flaws, folder, matches))
        if not any(flaws):
            break
        home = folder if sum(flaws) < len(names) else home
    return min(results, key=lambda result: result[0])[1:]


def without_stand_ins(
    request: Request, matches: Sequence[Match | None], others_in_place: bool = False
) -> list[Match | None]:
    """
    Names from another computer all lose their leading folders. Where one has to lose more than
    another, its own file is missing, and what was found is some other image of that name.
    """
    found = list(filter(None, matches))
    prefixes = {match.dropped for match in found}
    flattened = all(0 < len(m.dropped) >= m.name.count("/") for m in found)
    suspects = {
        match
        for match in found
        if others_in_place
        or (not flattened and any(match.dropped[:n] in prefixes for n in range(len(match.dropped))))
    }
    request.problems.errors += [
        f"{request.path}: {match.name} is not where the other images are, and {match.file} may be "
        "another image of that name. Move it, or correct the name."
        for match in found
        if match in suspects
    ]
    for match in found if not (suspects or request.images) else ():
        if match.dropped:
            text = "dropped the leading folders from {} names to find their files"
            request.problems.tally(text, f"{match.name} as {match.file}")
    return [None if match in suspects else match for match in matches]


def _beside_its_labels(listings: Listings, entry: Entry) -> str | None:
    """The image of a label file's own name comes first, since the name inside it may be stale."""
    if not entry.label_file:
        return None
    here, own = os.path.split(os.path.splitext(entry.label_file)[0])
    parent, stated = os.path.split(_plain(entry.alias))
    folders = [here, *image_folders_of(here)]
    places = [(folder, stated if image_stem(stated) == own else own) for folder in folders]
    places += [(os.path.join(folder, parent), stated) for folder in folders if stated]
    return next(filter(None, (listings.image(*place) for place in places)), None)


def _owners(request: Request, pairs: Iterable[tuple[Entry, str]]) -> dict[str, Entry]:
    owners: dict[str, Entry] = {}
    for entry, file in pairs:
        if (first := owners.setdefault(file, entry)) is entry:
            continue
        one, other = (e.label_file or e.name for e in (first, entry))
        if Path(_plain(one)) == Path(_plain(other)):
            first.boxes += entry.boxes
            request.problems.tally("merged {} entries that repeat another's image", file)
        else:
            request.problems.errors.append(
                f"{one} and {other} both lead to {file}. Correct or remove one."
            )
    return owners


def _plain(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")


def _is_renamed(name: str, file: str) -> bool:
    own, found = (name_key(os.path.basename(path)) for path in (_plain(name), file))
    return own not in (found, os.path.splitext(found)[0])
