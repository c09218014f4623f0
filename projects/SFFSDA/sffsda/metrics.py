"""`fsda factory measure`: how near the generated images are to the target, and how varied."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from tabulate import tabulate
from torch import Tensor
from torch.nn import functional as F

from fsda_core.errors import UserError

from .imagenet_features import ImageNetFeatures
from .restyling import Guidance
from .restyling.direction import Clip
from .stylegan2 import Gan
from .stylegan2.real_images import RealImages

_STREAM = 3  # of latents
_CLUSTER_LIMIT = 50
_BATCH = 32


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Between Gaussians fitted to two sets of rows. Exact for fewer rows than columns too."""
    a, b = a.double(), b.double()
    # For covariances X'X and Y'Y, the trace of their product's root is the nuclear norm of XY'.
    x, y = ((rows - rows.mean(0)) / math.sqrt(len(rows) - 1) for rows in (a, b))
    x, y = (torch.linalg.qr(rows, mode="r").R for rows in (x, y))
    spread = x.square().sum() + y.square().sum() - 2 * torch.linalg.matrix_norm(x @ y.T, "nuc")
    return float((a.mean(0) - b.mean(0)).square().sum() + spread)


def cluster_diversity(samples: Tensor, targets: Tensor) -> float:
    """
    The mean cosine distance between samples that are nearest to the same target, averaged over the
    targets that have a pair. It is 0 for a generator that only copies the targets.
    """
    samples = F.normalize(samples)
    nearest = (samples @ F.normalize(targets).T).argmax(1)
    clusters = (samples[nearest == target][:_CLUSTER_LIMIT] for target in nearest.unique())
    spreads = [F.pdist(members).square().mean() / 2 for members in clusters if len(members) > 1]
    return float(torch.stack(spreads).mean()) if spreads else math.nan


@torch.no_grad()
def measure(cfg: CfgNode, gan: Gan, guidance: Guidance) -> dict[str, Any]:
    """`{"<metric>": {"network": …, "samples": …, "original": …, "adapted": …}}`"""
    if not guidance:
        raise UserError("Measuring needs --target images, the two phrases or --detector.")
    settings, device = cfg.SFFSDA.METRICS, cfg.MODEL.DEVICE
    z = gan.to(device).latents(settings.SAMPLES, cfg.SEED, _STREAM)
    versions = {"original": gan.twin, **({"adapted": gan} if gan.original else {})}
    results: dict[str, Any] = {}

    def images(version: Gan) -> Iterable[Tensor]:
        return (
            batch.images.clamp(-1, 1) for batch in version.synthesize(z, gan.truncation_under(cfg))
        )

    def record(metric: str, network: str, version: str, value: float) -> None:
        results.setdefault(metric, {"network": network, "samples": len(z)})[version] = value

    if guidance.images:
        network = ImageNetFeatures(settings.NETWORK, num_classes=0).to(device)

        def features(batches: Iterable[Tensor]) -> Tensor:
            return torch.cat([network(batch.to(device)).cpu() for batch in batches])

        # Cut as restyling cuts them, and as many as the samples: the count biases the distance.
        reals = RealImages(guidance.images, gan, cfg.SFFSDA.ADAPT, cfg.DATALOADER.CACHE_MB)
        rng = np.random.default_rng(cfg.SEED)
        crops = features(gan.cut(reals.batch(len(part), rng)) for part in z.split(_BATCH))
        firsts = torch.arange(min(len(reals.records), len(z) // 2))
        centres = features(reals.whole(part.tolist()) for part in firsts.split(_BATCH))
        for name, version in versions.items():
            samples = features(images(version))
            record("Fréchet distance", settings.NETWORK, name, frechet_distance(samples, crops))
            record("diversity", settings.NETWORK, name, cluster_diversity(samples, centres))
    if guidance.target_text:
        model = cfg.SFFSDA.ADAPT.CLIP_MODELS[0]
        clip = Clip(model).to(device)
        phrase = F.normalize(clip.embed_phrase(guidance.target_text).mean(0), dim=0)
        for name, version in versions.items():
            similarities = torch.cat([clip.embed_images(x) @ phrase for x in images(version)])
            record("CLIP similarity", model, name, float(similarities.mean()))
    return results


def metrics_table(results: dict[str, Any]) -> str:
    rows = [{"metric": name, **entry} for name, entry in results.items()]
    return tabulate(rows, "keys", floatfmt=".3f")
