from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from fsda_core.config import require
from fsda_core.data.targets import Batch, Domain, Targets
from fsda_core.engine.gathering import gather_rows, own_rows
from fsda_core.modeling import Detector

from .alignment import Alignment
from .config import supervises_target
from .division import SourceDivider
from .embedding import InstanceEmbedder
from .image_filter import far_source_images
from .masking import Masking

_STRIDES = {"c3": 8, "c4": 16, "c5": 32}


class AsyFOD(nn.Module):
    """
    One step of Algorithm 1, around a plain detector: a batch in, the losses of Eq. 12 out.

    Without an `embedder` there is no division, alignment or masking, which gives the baselines.
    Only the detector is saved, so `MODEL.META_ARCHITECTURE` keeps naming that.
    """

    @configurable
    def __init__(
        self,
        *,
        detector: Detector,
        in_feature: str,
        embedder: InstanceEmbedder | None,
        divider: SourceDivider,
        alignment: Alignment,
        alpha: float,
        ramp_steps: int,
        masking: Masking,
        filter_share: float,
        supervise_target: bool,
    ) -> None:
        super().__init__()
        self.detector = detector
        self.in_feature = in_feature
        self.embedder = embedder
        self.divider = divider
        self.alignment = alignment
        self.alpha = alpha
        self.ramp_steps = ramp_steps
        self.masking = masking
        self.filter_share = filter_share
        self.supervise_target = supervise_target

    @classmethod
    def from_config(
        cls, cfg: CfgNode, detector: Detector, shot_counts: Sequence[int]
    ) -> dict[str, Any]:
        """`shot_counts`: how many boxes of each of the detector's classes the shots have."""
        method, alignment = cfg.ASYFOD, cfg.ASYFOD.ALIGNMENT
        shape = detector.feature_shapes()[in_feature := instance_feature(cfg, detector)]
        shot_classes = [index for index, count in enumerate(shot_counts) if count]
        return {
            "detector": detector,
            "in_feature": in_feature,
            "embedder": InstanceEmbedder(shape.channels, shape.stride) if method.ENABLED else None,
            "divider": SourceDivider.from_config(cfg, shot_classes),
            "alignment": Alignment(
                alignment.SOURCE_SET,
                alignment.TARGET_SET,
                alignment.STOP_GRADIENT,
                alignment.MAX_INSTANCES,
            ),
            "alpha": alignment.ALPHA,
            "ramp_steps": round(alignment.RAMP_FRACTION * cfg.SOLVER.MAX_ITER),
            "masking": Masking(method.MASKING, shot_counts, method.HALF_WEIGHT_BOXES),
            "filter_share": cfg.ACROFOD.FILTER_SHARE if cfg.ACROFOD.FILTER_ENABLED else 0.0,
            "supervise_target": supervises_target(cfg),
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The losses, and under other names what is only logged."""
        features, targets = self.detector.features(batch.images), batch.targets
        feature_map = features[self.in_feature]
        scalars: dict[str, Tensor] = {}
        if self.embedder is not None:
            targets, scalars = self.adapt(self.embedder(feature_map, targets.boxes), batch)

        left_out = (batch.domains == Domain.TARGET) & (not self.supervise_target)
        if self.filter_share:
            is_target = batch.domains != Domain.SOURCE
            left_out = left_out | far_source_images(feature_map, is_target, self.filter_share)
        targets = targets._replace(image_weights=(~left_out).float())
        return self.detector.losses(features, targets) | scalars

    def adapt(self, embeddings: Tensor, batch: Batch) -> tuple[Targets, dict[str, Tensor]]:
        """Divide the instances of all processes. Returns ours masked, and the alignment loss."""
        targets, embeddings = batch.targets, gather_rows(embeddings)
        labels = targets.classes, targets.domains == Domain.TARGET, targets.valid
        division = self.divider(embeddings, *(gather_rows(x.flatten()) for x in labels))
        dissimilar = own_rows(division.is_dissimilar).view_as(targets.valid)
        discrepancy = self.alignment(embeddings, division)
        # The projection starts random, so at first its gradient says little.
        ramp = ((batch.step + 1) / (self.ramp_steps + 1)).clamp(max=1)
        return self.masking.masked(targets, dissimilar), {
            "loss_align": self.alpha * ramp * discrepancy,
            "asyfod/mmd": discrepancy,
            "asyfod/num_similar": division.is_similar.sum(),
            "asyfod/num_dissimilar": division.is_dissimilar.sum(),
            "asyfod/num_target": division.is_target.sum(),
        }


def instance_feature(cfg: CfgNode, detector: Detector) -> str:
    """The name of the backbone's map that instances are pooled from."""
    shapes = detector.feature_shapes()
    name = cfg.ASYFOD.IN_FEATURE or max(shapes, key=lambda name: shapes[name].stride)
    if name not in shapes and (stride := _STRIDES.get(name)):
        name = min(shapes, key=lambda name: abs(shapes[name].stride - stride))
    require(cfg, "ASYFOD.IN_FEATURE", name in shapes, f"one of {', '.join(shapes)}")
    return name
