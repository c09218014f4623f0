"""From a network's boxes and scores to detections: thresholds, NMS and voting."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, nms

_VOTER_IOU = 0.6
# Both compare every pair of the boxes that they take at once. A GPU wants few, large calls.
_NMS_AT_ONCE = {"cpu": 128, "cuda": 8192}
_VOTES_AT_ONCE = {"cpu": 128, "cuda": 512}


@dataclass(frozen=True)
class Selection:
    """Which of a detector's boxes are reported. A limit of None is no limit."""

    threshold: float  # boxes must score above it
    nms_iou: float | None  # None: the detector needs no NMS
    max_detections: int | None
    voting: bool = False  # average each detection with the boxes near it
    multi_label: bool = True  # report a box for every class above the threshold, not only its best
    max_candidates: int | None = 30_000  # of an image, that enter NMS
    candidates_per_class: int | None = None
    prediction_iou: float = 0.45  # takes the place of `nms_iou` in `for_prediction`

    def for_prediction(self, threshold: float) -> "Selection":
        """
        Every object above `threshold`, once. Scoring keeps alternatives too, which raises AP but
        clutters a picture, and only a set number of boxes.
        """
        return replace(
            self,
            threshold=threshold,
            nms_iou=None if self.nms_iou is None else self.prediction_iou,
            multi_label=False,
            max_detections=None,
            max_candidates=None,
            candidates_per_class=None,
        )


class Detections(NamedTuple):
    boxes: Tensor  # [K,4] corners
    scores: Tensor  # [K]
    classes: Tensor  # [K]
    tiles: Tensor  # [K]: the index of the tile, or whole image, that each is in

    def at(self, indices: Tensor) -> "Detections":
        return Detections(*(field.index_select(0, indices) for field in self))


def select(boxes: Tensor, scores: Tensor, rule: Selection) -> Detections:
    """The detections, in no order, among a batch's `[N,P,4]` boxes with `[N,P,C]` scores."""
    best = scores.amax(2)
    tiles, slots = (best > rule.threshold).nonzero().unbind(1)
    rows = scores[tiles, slots]
    passing = rows > rule.threshold if rule.multi_label else rows == best[tiles, slots][:, None]
    row, classes = passing.nonzero().unbind(1)
    found = Detections(boxes[tiles[row], slots[row]], rows[row, classes], classes, tiles[row])

    def groups() -> Tensor:
        return found.tiles * scores.shape[2] + found.classes

    if rule.candidates_per_class is not None:
        found = found.at(_best_of_each(groups(), found.scores, rule.candidates_per_class))
    if rule.max_candidates is not None:
        found = found.at(_best_of_each(found.tiles, found.scores, rule.max_candidates))
    iou = torch.tensor(1.0 if rule.nms_iou is None else rule.nms_iou, dtype=torch.float64)
    keep = suppress(found.boxes, found.scores, groups(), iou)
    if rule.max_detections is not None:
        keep = keep[_best_of_each(found.tiles[keep], found.scores[keep], rule.max_detections)]
    if not rule.voting:
        return found.at(keep)
    keep = keep[groups()[keep].argsort()]  # so that each part of them needs few voters
    return found.at(keep)._replace(boxes=_voted(found, groups(), keep))


@torch.library.custom_op("fsda::suppress", mutates_args=())
def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, iou: Tensor) -> Tensor:
    """The indices, in no order, that survive NMS within each group."""
    if iou >= 1 or not len(boxes):
        return torch.arange(len(boxes), device=boxes.device)
    groups, order = groups.sort(stable=True)
    # Groups are moved apart, in double precision so that no overlap depends on how far.
    apart = boxes[order].double() + groups[:, None] * (boxes.max() - boxes.min() + 1).double()
    calls = torch.searchsorted(groups, groups) // _NMS_AT_ONCE.get(boxes.device.type, 8192)
    counts = calls.unique_consecutive(return_counts=True)[1].tolist()
    parts = zip(*(x.split(counts) for x in (order, apart, scores[order].double())), strict=True)
    return torch.cat([indices[nms(*part, iou.item())] for indices, *part in parts])


@suppress.register_fake
def _(boxes: Tensor, scores: Tensor, groups: Tensor, iou: Tensor) -> Tensor:
    return groups.new_empty(torch.library.get_ctx().new_dynamic_size())


def _best_of_each(groups: Tensor, scores: Tensor, most: int) -> Tensor:
    """The indices of each group's `most` highest scores."""
    if len(scores) <= most:
        return torch.arange(len(scores), device=scores.device)
    order = scores.argsort(descending=True, stable=True)
    groups, by_group = groups[order].sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
    return order[by_group[ranks < most]]


def _voted(found: Detections, groups: Tensor, keep: Tensor) -> Tensor:
    """
    Each kept box as the mean of its group's candidates near it, by their squared scores (after
    Gidaris and Komodakis, 2015). Several slots find each object, and their errors partly cancel.
    """
    sides = found.boxes.T.contiguous()
    # IoU > t where the intersection exceeds t / (1 + t) of the two areas' sum.
    shares = box_area(found.boxes) * (_VOTER_IOU / (1 + _VOTER_IOU))
    votes = F.pad(found.boxes, (0, 1), value=1.0).double() * found.scores[:, None].double().square()

    def vote(kept: Tensor, voters: Tensor) -> Tensor:
        ours, theirs = sides[:, kept][..., None], sides[:, voters][:, None]
        overlaps = (ours[2:].minimum(theirs[2:]) - ours[:2].maximum(theirs[:2])).relu_()
        near = overlaps[0] * overlaps[1] - shares[voters] > shares[kept][:, None]
        rows, columns = near.nonzero().unbind(1)
        box, voter = kept[rows], voters[columns]
        # Each box has its own vote from the start, since one of no area does not overlap itself.
        counted = votes[voter] * ((groups[box] == groups[voter]) & (box != voter))[:, None]
        sums = votes[kept].scatter_add(0, rows[:, None].expand_as(counted), counted)
        return (sums[:, :4] / sums[:, 4:]).float()

    if torch.compiler.is_exporting():  # a graph holds no loop, and takes one tile at a time
        return vote(keep, torch.arange(groups.shape[0]))
    parts = keep.split(_VOTES_AT_ONCE.get(keep.device.type, 512))
    wanted = (torch.isin(groups, groups[part].unique()).nonzero()[:, 0] for part in parts)
    return torch.cat(list(map(vote, parts, wanted)))
