import numpy as np
import torch
from torch.nn import functional as F

PADDING_GREY = 114
MIN_BOX_SIDE = 2


def resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """With the filter of Pillow and of Detectron2's predictor, which torch has vectorised."""
    if image.shape[:2] == (height, width):
        return image
    pixels = torch.tensor(image).permute(2, 0, 1)[None]
    pixels = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
    return np.ascontiguousarray(pixels[0].permute(1, 2, 0).numpy())
