"""Which files are images: those that Pillow or tifffile decodes."""

import os
import warnings
from pathlib import Path

from PIL import Image

# Pillow hands EPS to Ghostscript, and an IPTC file may hold an EPS. The others it only recognises.
_NOT_DECODED = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_FORMAT_OF_SUFFIX = Image.registered_extensions() | {".mpo": "JPEG"}
PILLOW_FORMATS = tuple(name for name in Image.ID if name not in _NOT_DECODED)
IMAGE_SUFFIXES = tuple(s for s, name in _FORMAT_OF_SUFFIX.items() if name in PILLOW_FORMATS)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WITH_SIGNATURE = tuple(name for name in PILLOW_FORMATS if Image.OPEN[name][1])
_LABELS = (".txt", ".xml", ".json", ".csv", ".yaml", ".yml")
# They begin like a TIFF or JPEG: cameras' raw files, thumbnails, backups and GDAL's side files.
_CAMERA_RAW = (".3fr", ".arw", ".cr2", ".dng", ".iiq", ".nef", ".nrw", ".pef", ".sr2", ".srw")
_COMPANIONS = (*_CAMERA_RAW, ".thm", ".bak", ".ovr", ".msk")

# Of large images and odd metadata. Set once, since a temporary filter is not safe in threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_image(path: str | Path) -> bool:
    """By its suffix, so that a damaged image is reported as one, or else by its content."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    if suffix in _LABELS + _COMPANIONS or suffix.endswith("~") or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(4) in TIFF_STARTS or bool(Image.open(file, formats=_WITH_SIGNATURE))
    except Exception as error:  # on a foreign file, a decoder can raise nearly anything
        return isinstance(error, Image.DecompressionBombError)
