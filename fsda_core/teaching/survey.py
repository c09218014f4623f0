"""What a source detector sees in the target images, when it looks at each in many ways."""

import copy
from itertools import product
from pathlib import Path

from PIL import Image

from ..data import Dataset, load_dataset
from ..data.dataset import to_coco
from ..data.images import read_image
from ..files import write_json
from ..log import logger
from ..modeling import Detector
from ..report import contact_sheet, save_picture
from .batch_statistics import batch_norms, blend_statistics
from .labeller import DetectorLabeller, Labeller
from .views import View
from .voting import Vote

_IMAGES, _LABELS, _SHEET = SURVEY_OUTPUTS = ("images", "images.json", "contact_sheet.jpg")
_MOST_IMAGES = 64
_MARGINS = (0.0, 0.1, 0.25)
_FAINTEST_SCORE = 0.02


def surveyor(detector: Detector, targets: Dataset, side: int, source_images: int) -> Labeller:
    """
    The detector's vote over each image, mirrored and not, at three scales. With its own statistics
    and with those of `targets` it makes different mistakes, so both vote. The arguments are
    those of :func:`blend_statistics`.
    """
    detectors = [detector]
    if batch_norms(detector):
        detectors.append(copy.deepcopy(detector))
        blend_statistics(detectors[1], targets, side, source_images)
    plain = [DetectorLabeller(d.folded().for_prediction(_FAINTEST_SCORE)) for d in detectors]
    return Vote([View(*way) for way in product(plain, _MARGINS, (False, True))])


def write_survey(
    labeller: Labeller, targets: Dataset, out: Path, threshold: float, doubt: float
) -> Path:
    """
    Write the first target images as a model-labelled COCO set, upright and in 8 bits, and return
    its `images.json`.
    """
    classes = labeller.classes
    records = labeller.label_records(targets.records[:_MOST_IMAGES], classes, threshold, doubt)
    for index, record in enumerate(records):
        name = f"{_IMAGES}/{index:05d}.png"
        save_picture(Image.fromarray(read_image(record)), out / name)
        record["file_name"] = name
    write_json(out / _LABELS, to_coco(Dataset(targets.name, records, classes, [])))
    written = load_dataset(out / _LABELS)
    save_picture(contact_sheet(written, side=256, columns=4), out / _SHEET)
    logger.info(f"{written.summary()}.\nPictures: {out / _SHEET}")
    return out / _LABELS
