"""Small pools of drawn images, and the training images that come of them."""

import types

import numpy as np
import torch
from PIL import Image

from fsda_core.data import Dataset
from fsda_core.data.batches import Batches
from fsda_core.data.dataset import annotation
from fsda_core.data.pool import ImagePool
from fsda_core.data.sampling import Sampler

CLASSES = list("abcdefghi")


def drawn(file, size, *objects):
    """A record of a black image. Each object is its corners, its class and its colour."""
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    for (x0, y0, x1, y1), _, colour in objects:
        pixels[y0:y1, x0:x1] = colour
    Image.fromarray(pixels).save(file)
    boxes = [annotation(corners, index) for corners, index, _ in objects]
    return {"file_name": str(file), "width": size[0], "height": size[1], "annotations": boxes}


def sampler_of(records, side, seed=0):
    sets = {domain: [Dataset("", own, CLASSES, [])] for domain, own in records.items()}
    return Sampler(sets, CLASSES, side, side, seed)


def unchanged(first, draw, dice):
    return first


def batches_of(sampler, augmentation, counts, budget=2**26, **options):
    pool = ImagePool(sampler.records, sampler.sizes, torch.device("cpu"), budget)
    closed = torch.zeros(len(CLASSES), dtype=torch.bool)
    return Batches(sampler, pool, augmentation, counts, closed, **options)


def samples(batches, steps=(0,)):
    """Each training image as `[H,W,3]`, with its labels and without the padding."""
    found = []
    for plan in batches.stream(steps):
        images, targets, domains, _ = plan.painted(batches.pool.pixels)
        for index, valid in enumerate(targets.valid):
            own = targets.rows(index)
            shown = (own.ignored[:, 2:] > own.ignored[:, :2]).all(1)
            labels = {k: getattr(own, k)[valid] for k in ("boxes", "classes", "domains")}
            labels |= {k: getattr(own, k)[shown] for k in ("ignored", "ignored_classes")}
            labels |= {"model_labelled": own.model_labelled[valid], "domain": domains[index]}
            labels["image"] = images[index].float().permute(1, 2, 0)
            found.append(types.SimpleNamespace(**{k: v.numpy() for k, v in labels.items()}))
    return found


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
