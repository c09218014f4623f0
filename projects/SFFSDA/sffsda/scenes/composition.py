"""Pasting generated objects into the target images."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
from detectron2.config import CfgNode

from fsda_core.data import Dataset, Domain, Sample, transforms
from fsda_core.data.classes import find_classes
from fsda_core.data.dataset import Record
from fsda_core.data.pool import ImagePool

# Around a pasted box, as a share of its sides. The patch fades out over it.
_MARGIN = 0.12
_SIZE_JITTER = 0.35  # the deviation of the size's logarithm
_ASPECT_JITTER = 0.1
# A box's size is the root of its area, as a share of the image's long side.
_SIZES_WITHOUT_A_FIND = (0.1, 0.2, 0.4)
_PLACES_TRIED = 8
_EDGE = 0.02
# An object is still labelled while this much of its box shows, and is gone below that much.
_CLEARLY_VISIBLE, _BARELY_VISIBLE = 0.6, 0.15


class SceneComposer:
    """
    Draws a surveyed target image, and pastes objects into it at the sizes that the survey found
    for their class: generated ones, and some of the survey's. The image's own keep their boxes.
    """

    def __init__(
        self, cfg: CfgNode, pool: ImagePool, backgrounds: Dataset, left_out: Collection[int] = ()
    ) -> None:
        """
        `pool` has the surveyed `backgrounds` as its unlabelled images. Objects of the classes
        `left_out` are never pasted.
        """
        self.pool, self.most_objects = pool, cfg.SFFSDA.SCENES.MAX_OBJECTS
        self.doubts = [
            np.array([b["bbox"] for b in r["annotations"] if b["iscrowd"]]).reshape(-1, 4)
            / max(r["width"], r["height"])
            for r in backgrounds.records
        ]
        self.sizes = _sizes_by_class(backgrounds, cfg.MODEL.CLASSES)
        domains = (Domain.TARGET, Domain.UNLABELLED)
        found = ((domain, _objects_by_class(pool.records[domain], left_out)) for domain in domains)
        self.objects = [(domain, objects) for domain, objects in found if objects]
        self.generated_share = cfg.SFFSDA.SCENES.GENERATED_SHARE

    def __call__(self, rng: np.random.Generator) -> Sample:
        scene = self.pool.get(Domain.UNLABELLED, index := int(rng.integers(len(self.doubts))))
        long_side = max(scene.image.shape[:2])
        scene = replace(scene, open_areas=self.doubts[index] * long_side)
        # Of a frame that the detector reads in tiles, one tile.
        room = np.maximum(np.array(scene.image.shape[1::-1]) - self.pool.long_side, 0)
        scene = transforms.crop(scene, rng.integers(room + 1), self.pool.long_side)
        scene = replace(scene, image=scene.image.copy())
        for _ in range(rng.integers(self.most_objects + 1) if self.objects else 0):
            scene = self._with_an_object(scene, long_side, rng)
        return replace(scene, domains=np.full_like(scene.domains, Domain.TARGET))

    def _with_an_object(self, scene: Sample, long_side: int, rng: np.random.Generator) -> Sample:
        domain, objects = self.objects[0 if rng.random() < self.generated_share else -1]
        category = int(rng.choice(sorted(objects)))
        image, number = objects[category][rng.integers(len(objects[category]))]
        origin = self.pool.get(domain, image)
        if rng.random() < 0.5:
            origin = transforms.flip(origin, horizontal=True)
        box, extent = origin.boxes[number], np.array(scene.image.shape[1::-1])
        found = self.sizes.get(category) or [*chain(*self.sizes.values())] or _SIZES_WITHOUT_A_FIND
        size = rng.choice(found) * np.exp(rng.normal(0, _SIZE_JITTER)) * long_side
        sides = (box[2:] - box[:2]) * np.exp(rng.normal(0, _ASPECT_JITTER, 2))
        sides *= min(size / np.sqrt(sides.prod()), *(extent / sides))
        return paste(scene, origin, number, _free_place(scene, sides, rng))


def paste(scene: Sample, origin: Sample, number: int, place: np.ndarray) -> Sample:
    """Draw box `number` of `origin` at the corners `place`. It writes into `scene.image`."""
    box = origin.boxes[number]
    scale = (place[2:] - place[:2]) / (box[2:] - box[:2])
    offset, margin = place[:2] - box[:2] * scale, _MARGIN * (place[2:] - place[:2])
    low = np.floor(place[:2] - margin).clip(min=0).astype(int)
    high = np.minimum(np.ceil(place[2:] + margin), scene.image.shape[1::-1]).astype(int)
    patch = _resampled(origin.image, scale, offset - low, high - low)

    x, y = (
        (np.arange(low[axis], high[axis]) + 0.5 - place[axis::2].mean()) / np.ptp(place[axis::2])
        for axis in (0, 1)
    )
    # A rounded rectangle, since an object seldom fills the corners of its box.
    reach = 2 * (x[None] ** 4 + y[:, None] ** 4) ** 0.25
    opacity = ((1 + 2 * _MARGIN - reach) / (2 * _MARGIN)).clip(0, 1).astype(np.float32)
    window = scene.image[low[1] : high[1], low[0] : high[0]]
    window[:] = cv2.blendLinear(patch, window, opacity, 1 - opacity)

    brought = origin.boxes * np.tile(scale, 2) + np.tile(offset, 2)
    solid = np.concatenate([place[:2] - margin / 2, place[2:] + margin / 2])
    visible = np.concatenate([1 - _share_inside(scene.boxes, place), _share_inside(brought, solid)])
    boxes = np.concatenate([scene.boxes, brought.clip(np.tile(low, 2), np.tile(high, 2))])
    kept = visible >= _CLEARLY_VISIBLE
    return Sample(
        scene.image,
        boxes[kept],
        np.concatenate([scene.classes, origin.classes])[kept],
        np.concatenate([scene.domains, origin.domains])[kept],
        np.concatenate([scene.open_areas, boxes[~kept & (visible >= _BARELY_VISIBLE)]]),
    )


def _resampled(
    image: np.ndarray, scale: np.ndarray, offset: np.ndarray, size: np.ndarray
) -> np.ndarray:
    """The `size` (x, y) pixels at the origin, once `image` is scaled and moved."""
    if scale.max() < 0.7:  # warping alone would alias
        own = np.array(image.shape[1::-1])
        smaller = np.maximum(1, np.round(own * scale)).astype(int)
        image, scale = transforms.resized(image, *smaller.tolist()), scale * own / smaller
    # OpenCV puts a pixel's centre at whole numbers, where boxes put its corner.
    matrix = np.column_stack([np.diag(scale), offset + (scale - 1) / 2])
    return cv2.warpAffine(image, matrix, size.tolist(), borderMode=cv2.BORDER_REPLICATE)


def _free_place(scene: Sample, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of a few random ones, that which hides the least of the scene's objects."""
    corners = rng.random((_PLACES_TRIED, 2)) * (scene.image.shape[1::-1] - sides)
    places = np.concatenate([corners, corners + sides], axis=1)
    return min(places, key=lambda place: np.square(_share_inside(scene.boxes, place)).sum())


def _share_inside(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    inside = boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
    return (inside[:, 2:] - inside[:, :2]).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)


def _sizes_by_class(backgrounds: Dataset, classes: Sequence[str]) -> dict[int | None, list[float]]:
    """Doubtful boxes count too: a detector is surest of the large objects."""
    sizes, categories = defaultdict(list), find_classes(backgrounds.classes, classes)
    for record in backgrounds.records:
        for box in record["annotations"]:
            x0, y0, x1, y1 = box["bbox"]
            size = np.sqrt((x1 - x0) * (y1 - y0)) / max(record["width"], record["height"])
            sizes[categories[box["category_id"]]].append(float(size))
    return dict(sizes)


def _objects_by_class(
    records: Sequence[Record], left_out: Collection[int]
) -> dict[int, list[tuple[int, int]]]:
    """Each object's image and box. Those that an edge cuts count only in a class with no others."""
    whole, cut = (defaultdict[int, list[tuple[int, int]]](list) for _ in range(2))
    for index, record in enumerate(records):
        for number, box in enumerate(record["annotations"]):
            x0, y0, x1, y1 = np.array(box["bbox"]) / ([record["width"], record["height"]] * 2)
            # A box that spans the image is a close-up, and not cut.
            at_edge = (x0 < _EDGE) != (x1 > 1 - _EDGE) or (y0 < _EDGE) != (y1 > 1 - _EDGE)
            (cut if at_edge else whole)[box["category_id"]].append((index, number))
    return {category: own for category, own in (cut | whole).items() if category not in left_out}
