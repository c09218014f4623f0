"""
`detect_image` in tensor operations alone, so that a trace holds for images of every size. Shapes:
T tiles (one, for a whole image), P boxes before selection and K after, C classes.
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from ..data.transforms import PADDING_GREY
from ..inference.selection import _VOTER_IOU as VOTER_IOU
from ..inference.tiles import _SAME_OBJECT_IOU as SAME_OBJECT_IOU
from ..inference.tiles import _SHARED_MARGIN as SHARED_MARGIN
from ..modeling import SSD, YOLOv5
from ..modeling.ssd.priors import BOX_CODING
from ..modeling.yolo.meta_arch import COARSEST_STRIDE
from .operators import resize, shape_of, suppress

# [K,4] corners in the image's pixels, [K] scores and [K] classes, best first.
Detections = tuple[Tensor, Tensor, Tensor]
_ALL = 10**6


class SSDGraph(nn.Module):
    def __init__(self, cfg: CfgNode, detector: SSD) -> None:
        super().__init__()
        self.detector, self.side = detector, detector.resizing.side
        self.scaling = f"squeezed to {self.side}x{self.side}"

    def forward(self, image: Tensor) -> Detections:
        ssd, selector, square = self.detector, self.detector.selection, torch.full([2], self.side)
        maps = list(
            ssd.backbone(resize(_batched(image) / 255, square, ssd.resizing.antialias)).values()
        )
        outputs = ssd.head(maps)
        priors = ssd.priors([int(level.shape[2]) for level in maps], self.side)
        boxes = BOX_CODING.apply_deltas(outputs["bbox_regression"][0], priors).clamp(0, self.side)
        scores = _best_class_only(outputs["cls_logits"].softmax(2)[..., 1:])
        limits = _ALL, selector.nms_iou, selector.threshold
        _, classes, slots, scores = _with_a_blank(suppress(boxes[None], scores, *limits), scores)
        found = boxes[slots], scores, classes
        return _in_image(_best(found, _ALL), square, shape_of(image)[:2])


class YoloGraph(nn.Module):
    def __init__(self, cfg: CfgNode, detector: YOLOv5) -> None:
        super().__init__()
        self.detector = detector
        self.short_side, self.long_side = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self.scaling = f"scaled to a long side of {self.long_side}, padded with grey"

    def forward(self, image: Tensor) -> Detections:
        own = size = shape_of(image)[:2]
        if self.short_side:  # ResizeShortestEdge, in its order of operations, which decides ties
            sides = own.double() * (_double(self.short_side) / own.min())
            sides = torch.where(own == own.min(), _double(self.short_side), sides)
            sides = sides * (_double(self.long_side) / sides.max()).clamp(max=1)
            size = (sides + 0.5).long().clamp(min=1)
        _, *found = self.detect(_resize_bytes(_batched(image), size))
        return _in_image(_best(tuple(found), _ALL), size, own)

    def detect(self, tiles: Tensor) -> tuple[Tensor, ...]:
        """`[T,3,H,W]` -> each detection's tile, box, score and class."""
        yolo, selector = self.detector, self.detector.selection
        spare = -shape_of(tiles)[2:] % COARSEST_STRIDE
        (top, left), (bottom, right) = spare // 2, spare - spare // 2
        canvas = F.pad(tiles, (left, right, top, bottom), value=PADDING_GREY) / 255
        boxes, scores = yolo.head.decode(yolo.head(yolo.neck(yolo.backbone(canvas))))
        boxes, scores = boxes - _as_corners(spare // 2), _best_class_only(scores)
        limits = _ALL, selector.nms_iou, selector.threshold
        picks = suppress(boxes, scores, *limits)
        tile, classes, slots, kept_scores = _with_a_blank(picks, scores)
        kept = boxes[tile, slots]
        if selector.voting:
            candidates = (scores.transpose(1, 2) > selector.threshold).nonzero()
            their_tile, their_class, their_slots, their_scores = _with_a_blank(candidates, scores)
            theirs = boxes[their_tile, their_slots]
            voters = (box_iou(kept, theirs) > VOTER_IOU) | (slots[:, None] == their_slots)
            voters = voters & (classes[:, None] == their_class) & (tile[:, None] == their_tile)
            weights = voters * their_scores.square()
            kept = weights @ theirs / (weights @ torch.ones_like(theirs)).clamp(min=1e-30)
        return tile, kept, kept_scores, classes


class TiledYoloGraph(YoloGraph):
    """`detect_by_tiles`, with the tiles as one batch."""

    def __init__(self, cfg: CfgNode, detector: YOLOv5) -> None:
        super().__init__(cfg, detector)
        self.side, self.frame = cfg.INPUT.MAX_SIZE_TRAIN, cfg.INPUT.TILES.FRAME
        self.overlap = min(cfg.INPUT.TILES.OVERLAP, self.side // 2)
        self.scaling = f"scaled by {self.long_side}/{self.frame}, cut into tiles of {self.side}"

    def forward(self, image: Tensor) -> Detections:
        own, most = shape_of(image)[:2], _ALL
        size = (own.double() * self.long_side / self.frame).round().long().clamp(min=1)
        (rows, down), (columns, across) = map(self._tiles_along, size.unbind())
        frame = _resize_bytes(_batched(image), size)[0]
        tiles = frame[:, rows][..., columns].permute(1, 3, 0, 2, 4).flatten(0, 1)
        tile, boxes, scores, classes = self.detect(tiles)

        count = shape_of(across)[0]
        start, low, high = torch.stack([across[tile % count], down[tile // count]], 2).unbind(1)
        boxes = boxes.clamp(min=0).minimum(_as_corners(shape_of(tiles)[2:])) + start.repeat(1, 2)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        valid = (centres > low) & (centres < high) & (boxes[:, 2:] > boxes[:, :2])
        table = F.one_hot(classes, len(self.detector.classes)) * scores[:, None]
        table = table * (valid[:, :1] & valid[:, 1:])
        kept = suppress(boxes[None], table[None], most, SAME_OBJECT_IOU, threshold=0)
        _, classes, slots, scores = _with_a_blank(kept, table[None])
        return _in_image(_best((boxes[slots], scores, classes), most), size, own)

    def _tiles_along(self, length: Tensor) -> tuple[Tensor, Tensor]:
        """Each tile's pixels, and `[T,3]`: its start and the span of the centres that it keeps."""
        room, stride = (length - self.side).clamp(min=0), self.side - self.overlap
        gaps = (room + stride - 1) // stride
        starts = (torch.arange(gaps + 1) * (room.double() / gaps.clamp(min=1))).round()
        borders = torch.cat([_double([-1e9]), (starts[:-1] + self.side + starts[1:]) / 2])
        borders = torch.cat([borders, _double([1e9])])
        spans = torch.stack([starts, borders[:-1] - SHARED_MARGIN, borders[1:] + SHARED_MARGIN], 1)
        return starts.long()[:, None] + torch.arange(length - room), spans.float()


def _batched(image: Tensor) -> Tensor:
    return image.float().permute(2, 0, 1)[None]


def _double(value: float | list[float]) -> Tensor:
    return torch.tensor(value, dtype=torch.float64)


def _as_corners(size: Tensor) -> Tensor:
    """Height and width -> x, y, x, y."""
    return size[[1, 0, 1, 0]].float()


def _resize_bytes(images: Tensor, size: Tensor) -> Tensor:
    """As Pillow does: across and then down, rounding after each."""
    for step in (torch.stack([shape_of(images)[2], size[1]]), size):
        images = (resize(images, step, antialias=True) + 0.5).floor()
    return images


def _best_class_only(scores: Tensor) -> Tensor:
    return scores * (scores == scores.amax(2, keepdim=True))


def _with_a_blank(picks: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    """
    `[K,3]` tiles, classes and boxes as three columns, and their scores. One more, of score 0, keeps
    every tensor from being empty, which can crash ONNX Runtime.
    """
    tile, classes, slots = F.pad(picks, (0, 0, 0, 1)).unbind(1)
    real = F.pad(torch.ones_like(picks[:, 0]), (0, 1))
    return tile, classes, slots, scores[tile, slots, classes] * real


def _best(found: tuple[Tensor, ...], most: int) -> Detections:
    boxes, scores, classes = found
    order = scores.argsort(descending=True)[:most]
    return boxes[order], scores[order], classes[order]


def _in_image(found: Detections, size: Tensor, own: Tensor) -> Detections:
    """`detector_postprocess`, from the scaled `size` to the image's `own`."""
    boxes, scores, classes = found
    boxes = (boxes * _as_corners(own) / _as_corners(size)).clamp(min=0).minimum(_as_corners(own))
    real = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]) & (scores > 0)
    return boxes[real], scores[real], classes[real]
