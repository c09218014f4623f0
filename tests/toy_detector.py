"""A detector from outside the package: one map, and one box for each of its cells."""

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn
from torch.nn import functional as F

from fsda_core.data.augmentation import flipped
from fsda_core.inference import Resizing, Selection
from fsda_core.modeling import Detector, Recipe

STRIDE, WIDTH = 8, 16


@META_ARCH_REGISTRY.register()
class Toy(Detector):
    CONFIG_KEYS = ()

    def __init__(self, cfg):
        selection = Selection(0.01, 0.5, cfg.TEST.DETECTIONS_PER_IMAGE)
        super().__init__(cfg.MODEL.CLASSES, Resizing.from_config(cfg, multiple=STRIDE), selection)
        self.backbone = nn.Sequential(
            nn.Conv2d(3, WIDTH, STRIDE, STRIDE), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 5, padding=2)
        )
        self.scores, self.boxes = nn.Conv2d(WIDTH, len(self.classes), 1), nn.Conv2d(WIDTH, 4, 1)

    @classmethod
    def describe(cls, cfg):
        return "a toy"

    def recipe(self, cfg):
        side = cfg.INPUT.MAX_SIZE_TRAIN

        def augmentation(first, draw, dice):
            squares = first.placed(torch.ones(1), torch.zeros(1), torch.tensor(side))
            return flipped(squares, cfg.INPUT.RANDOM_FLIP, dice)

        return Recipe(augmentation, side, crop=side)

    def features(self, images):
        return {"map": self.backbone(images / 255).relu()}

    def feature_shapes(self):
        return {"map": ShapeSpec(channels=WIDTH, stride=STRIDE)}

    def decode(self, features, size):
        _, boxes, logits = self._outputs(features)
        return boxes, logits.sigmoid()

    def losses(self, features, targets):
        points, boxes, logits = self._outputs(features)
        near, far = targets.boxes[:, None].chunk(2, dim=3)
        inside = ((points[:, None] > near) & (points[:, None] < far)).all(3)
        on_object, box = inside.max(2)
        wanted = F.one_hot(targets.classes.gather(1, box), len(self.classes)) * on_object[..., None]
        allowed = targets.open_classes(points)
        background = 1.0 if allowed is None else (~allowed).float()
        weights = targets.class_weights.gather(1, box)[..., None].where(
            on_object[..., None], background
        )
        wrong = F.binary_cross_entropy_with_logits(
            logits, wanted.float(), weights, reduction="none"
        )
        errors = (boxes - targets.boxes.take_along_dim(box[..., None], 1)).abs().mean(2) / STRIDE
        errors = errors * on_object * targets.box_weights.gather(1, box)
        return {
            "loss_cls": (targets.image_weights * wrong.mean((1, 2))).mean(),
            "loss_box": (targets.image_weights * errors.mean(1)).mean(),
        }

    def class_rows(self):
        return dict.fromkeys(self.scores.parameters(), torch.arange(len(self.classes)))

    def _outputs(self, features):
        (level,) = features.values()
        rows, columns = (torch.arange(n, device=level.device) + 0.5 for n in level.shape[2:])
        points = STRIDE * torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2).flatten(0, 1)
        logits, sides = (x(level).float().flatten(2).mT for x in (self.scores, self.boxes))
        before, after = (STRIDE * sides.exp()).split(2, dim=2)
        return points, torch.cat([points - before, points + after], dim=2), logits
