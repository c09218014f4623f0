"""Pooling, clustering and distribution distance on plain tensors. See docs/ops.md."""

from .gmm import GaussianMixture, fit_gmm
from .kmeans import KMeansResult, kmeans
from .mmd import mmd
from .roi_pool import roi_avg_pool, roi_slice

__all__ = [
    "GaussianMixture",
    "KMeansResult",
    "fit_gmm",
    "kmeans",
    "mmd",
    "roi_avg_pool",
    "roi_slice",
]
