from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from detectron2.structures import Instances
from torchvision.ops import box_iou, nms

from ..data.classes import find_classes, merge_classes
from .labeller import Labeller

_IMAGES_AT_ONCE = 8
_SAME_OBJECT_IOU = 0.5


class Vote(Labeller):
    """The fusion of several labellers, whose classes are matched by name."""

    def __init__(self, voters: Sequence[Labeller]) -> None:
        self.voters, self.classes = voters, merge_classes(*(voter.classes for voter in voters))

    def find(self, images: Iterable[np.ndarray]) -> Iterator[Instances]:
        remaining = iter(images)
        while batch := list(islice(remaining, _IMAGES_AT_ONCE)):
            yield from map(vote, zip(*(self._finds(v, batch) for v in self.voters), strict=True))

    def _finds(self, voter: Labeller, images: list[np.ndarray]) -> list[Instances]:
        places = torch.tensor(find_classes(voter.classes, self.classes))
        for found in (finds := list(voter.find(images))):
            found.pred_classes = places[found.pred_classes]
        return finds


def vote(views: Sequence[Instances]) -> Instances:
    """
    One box for each object in several views of an image: the mean of their boxes, by score. Its
    score is that of its class, averaged over all views, with 0 for those that miss it.
    """
    found = Instances.cat(list(views))
    boxes, scores, classes = found.pred_boxes.tensor, found.scores, found.pred_classes
    view_of = torch.arange(len(views)).repeat_interleave(torch.tensor(list(map(len, views))))
    voted = found[nms(boxes, scores, _SAME_OBJECT_IOU)]
    if not len(voted):
        return voted
    object_of = box_iou(boxes, voted.pred_boxes.tensor).argmax(1)
    class_count = int(classes.max()) + 1
    for index in range(len(voted)):
        (members,) = torch.nonzero(object_of == index, as_tuple=True)
        votes = scores.new_zeros(class_count * len(views)).scatter_reduce(
            0, classes[members] * len(views) + view_of[members], scores[members], "amax"
        )
        voted.scores[index], winner = votes.view(class_count, -1).mean(1).max(0)
        weights = scores[members] * (classes[members] == winner)
        voted.pred_boxes.tensor[index] = weights @ boxes[members] / weights.sum()
        voted.pred_classes[index] = winner
    return voted
