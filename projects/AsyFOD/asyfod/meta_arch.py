from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from fsda_core.config import require
from fsda_core.data import Domain
from fsda_core.devices import send
from fsda_core.engine.gathering import gather_rows
from fsda_core.engine.scalars import put_later
from fsda_core.modeling import SplitDetector

from .alignment import Alignment
from .config import supervises_target
from .division import SourceDivider
from .embedding import InstanceEmbedder
from .image_filter import far_source_images
from .masking import Masking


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
        detector: SplitDetector,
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
        cls, cfg: CfgNode, detector: SplitDetector, shot_counts: Sequence[int]
    ) -> dict[str, Any]:
        """`shot_counts`: how many boxes of each of the detector's classes the shots have."""
        method, alignment = cfg.ASYFOD, cfg.ASYFOD.ALIGNMENT
        shape = detector.backbone.output_shape()[in_feature := instance_feature(cfg, detector)]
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

    def forward(self, batched_inputs: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        """Each input also needs its `domain`, and its `instances` need `gt_domain`."""
        # Copies, since masking adds fields. Labels stay on the CPU, so nothing waits for a GPU.
        instances = [inputs["instances"].to("cpu") for inputs in batched_inputs]
        features = self.detector.extract_features(batched_inputs)
        feature_map = features[self.in_feature]

        losses = {}
        if self.embedder is not None:
            losses["loss_align"] = self.adapt(self.embedder(feature_map, instances), instances)

        domains = torch.tensor([inputs["domain"] for inputs in batched_inputs])
        is_shot, is_target = domains == Domain.TARGET, domains != Domain.SOURCE
        left_out = send(is_shot & (not self.supervise_target), self.detector.device)
        if self.filter_share:
            left_out = left_out | far_source_images(feature_map, is_target, self.filter_share)
        unlabelled = [inputs.get("unlabelled") for inputs in batched_inputs]
        return self.detector.losses(features, instances, (~left_out).float(), unlabelled) | losses

    def adapt(self, embeddings: Tensor, instances: Sequence[Instances]) -> Tensor:
        """Divide the instances of all processes, mask ours, and return the alignment loss."""
        classes = torch.cat([image.gt_classes for image in instances])
        is_target = torch.cat([image.gt_domain for image in instances]) == Domain.TARGET
        embeddings, (classes, is_target), own = gather_rows(embeddings, [classes, is_target])
        division = self.divider(embeddings, classes, is_target)
        dissimilar = embeddings.new_zeros(len(classes), dtype=torch.bool)
        self.masking(instances, dissimilar.index_fill_(0, division.dissimilar, True)[own])
        discrepancy = self.alignment(embeddings, division)

        storage = get_event_storage()
        put_later({"asyfod/mmd": discrepancy})
        for name, members in division._asdict().items():
            storage.put_scalar(f"asyfod/num_{name}", len(members))
        # The projection starts random, so at first its gradient says little.
        ramp = min(1.0, (storage.iter + 1) / (self.ramp_steps + 1))
        return self.alpha * ramp * discrepancy


def instance_feature(cfg: CfgNode, detector: SplitDetector) -> str:
    """The name of the backbone's map that instances are pooled from."""
    shapes = detector.backbone.output_shape()
    name = cfg.ASYFOD.IN_FEATURE or max(shapes, key=lambda name: shapes[name].stride)
    require(cfg, "ASYFOD.IN_FEATURE", name in shapes, f"one of {', '.join(shapes)}")
    return name
