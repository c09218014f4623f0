"""What the formats with a label file for each image share."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ...parsing import is_blank
from ..entries import NO_LABEL_FILE, Entry, Labels
from ..folders import image_folders_of, name_within, usual_folders
from ..request import Request


def read_each(
    request: Request, format: str, files: Iterable[Path], root: Path, read: Callable[[Path], Entry]
) -> Labels:
    """The files are under `root`. An empty one means no objects."""
    entries = []
    for file in files:
        with request.problems.at(file):
            blank = is_blank(file)
            if blank and file.suffix.lower() != ".txt":  # no tool writes those, but a failure may
                request.problems.tally("took {} empty files to mean no objects", file.name)
            entries.append(entry := Entry() if blank else read(file))
            entry.label_file = str(file)
            entry.name = name_within(root, os.path.splitext(file)[0])
    folders = [
        *map(Path, image_folders_of(str(root))),
        *usual_folders(root),
        root.parent.parent / "images",
    ]
    return Labels(format, entries, folders, unlabelled_text=NO_LABEL_FILE)
