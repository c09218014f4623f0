"""The problems on which the ops race their peers. All data is float32, and seeded."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor
from torchvision.ops import roi_align

from ..ops import fit_gmm, kmeans, mmd, roi_avg_pool
from . import peers

OURS = "fsda"
# YOLOv5n's stride-32 map at 320 pixels and batch 16.
IMAGES, WIDTH, STRIDE = 16, 256, 32
_ITERATIONS = 10
_VARIANCE_FLOOR = 0.1
_PEER_BYTES = 8e9

Results = tuple[Tensor, ...]


@dataclass
class Case:
    op: str
    size: str
    calls: dict[str, Callable[[], Results]] = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)


def _in_graphs(case: Case) -> Case:
    """Each call as a CUDA graph, as in training, where Python and launches cost nothing."""

    def capture(call: Callable[[], Results]) -> Callable[[], Results]:
        graph = torch.cuda.CUDAGraph()
        call()
        with torch.cuda.graph(graph):
            results = call()

        def replay(inputs: object = call) -> Results:  # a graph does not keep its inputs alive
            graph.replay()
            return results

        return replay

    calls = {name: capture(call) for name, call in case.calls.items()}
    return Case(f"{case.op}, captured", case.size, calls)


@dataclass(frozen=True)
class Cases:
    device: torch.device
    compiled: bool

    def at_scale(self, scale: float) -> Iterator[Case]:
        """1 is a batch of crowded images, and 0.1 one of streets."""
        points, side = round(200 * scale), round(10 * max(scale, 1) ** 0.5)
        yield self.pooling(IMAGES * round(40 * scale), side)
        if self.device.type == "cuda":
            yield _in_graphs(self.pooling(IMAGES * round(40 * scale), side))
        yield self.clustering(points)
        yield self.mixture(points)
        yield self.discrepancy(points)

    def unlike_training(self) -> Iterator[Case]:
        yield self.pooling(4000, side=32, longest=32)
        yield self.clustering(20_000, k=64)
        yield self.clustering(200_000, k=9, width=2)
        yield self.mixture(2000, full=True)

    def pooling(self, boxes: int, side: int, longest: int = 4) -> Case:
        """Boxes of whole cells, on which RoIAlign gives the same."""
        torch.manual_seed(0)
        features = torch.randn(IMAGES, side, side, WIDTH).to(self.device).permute(0, 3, 1, 2)
        sizes = torch.randint(1, longest + 1, (boxes, 2))
        corners = (torch.rand(boxes, 2) * (side + 1 - sizes)).floor()
        image = torch.arange(boxes)[:, None] * IMAGES // boxes
        rois = torch.cat([image, STRIDE * corners, STRIDE * (corners + sizes)], dim=1).to(
            self.device
        )
        weights = torch.randn(boxes, WIDTH).to(self.device)

        def run(pool: Callable[..., Tensor]) -> Results:
            pooled = pool(features, rois, 1 / STRIDE)
            return pooled.detach(), *torch.autograd.grad(pooled, features, weights)

        def align(x: Tensor, rois: Tensor, scale: float) -> Tensor:
            return roi_align(x, rois, 1, scale, sampling_ratio=-1, aligned=True).flatten(1)

        features.requires_grad_()
        case = Case("pooling", f"{boxes} boxes of 1 to {longest} cells, {side}x{side} map")
        ours = partial(roi_avg_pool, check=rois.is_cpu)  # no peer checks, or waits for a GPU
        case.calls = {OURS: partial(run, ours), "torchvision": partial(run, align)}
        self._add_formula(case, "masks", run, peers.pool_by_masks)
        self._add_formula(case, "table", run, peers.pool_by_table)
        return case

    def clustering(self, count: int, k: int = 2, width: int = WIDTH) -> Case:
        x = self._points(count, width)
        points = x.cpu().numpy()

        def theirs() -> KMeans:
            return KMeans(k, init=points[:k], n_init=1, max_iter=_ITERATIONS, tol=0).fit(points)

        steps = theirs().n_iter_
        case = Case("K-means", f"{count}x{width}, k={k}, {steps} iterations")
        case.calls = {
            OURS: lambda: (kmeans(x, k, x[:k], steps, tol=0).inertia,),
            "scikit-learn": lambda: (torch.tensor(theirs().inertia_),),
        }
        self._add_formula(case, "matmul", lambda fit: (fit(x, x[:k], steps),), peers.lloyd)
        return case

    def mixture(self, count: int, full: bool = False) -> Case:
        x, kind = self._points(count, WIDTH), "full" if full else "diag"
        points = (x.double() if full else x).cpu().numpy()  # as fit_gmm does
        floor = float(_VARIANCE_FLOOR * points.var(0).mean())
        precisions = 1 / (points.var(0) + floor)

        def theirs() -> Results:
            mixture = GaussianMixture(
                2,
                covariance_type=kind,
                max_iter=_ITERATIONS,
                tol=0,
                reg_covar=floor,
                weights_init=[0.5, 0.5],
                means_init=points[:2],
                precisions_init=[np.diag(precisions) if full else precisions] * 2,
            )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                return (torch.from_numpy(mixture.fit(points).means_),)

        def run(fit: Callable[..., Tensor]) -> Results:
            return (fit(x, x[:2], floor, _ITERATIONS),)

        case = Case("EM", f"{count}x{WIDTH}, k=2, {kind}, {_ITERATIONS} iterations")
        case.calls = {
            OURS: lambda: (fit_gmm(x, 2, x[:2], kind, _ITERATIONS, 0, _VARIANCE_FLOOR).means,),
            "scikit-learn": theirs,
        }
        if not full:
            self._add_formula(case, "matmul", run, peers.diagonal_em)
        return case

    def discrepancy(self, count: int) -> Case:
        x, y = self._points(2 * count, WIDTH).chunk(2)
        sets = x.requires_grad_(), (y + 0.5).requires_grad_()

        def run(function: Callable[..., Tensor]) -> Results:
            value = function(*sets)
            return value, *torch.autograd.grad(value, sets)

        case = Case("MMD", f"{count} + {count} points of width {WIDTH}", {OURS: partial(run, mmd)})
        # At the least: one matrix for each of three blocks, and three more in the backward pass.
        if 6 * 4 * count**2 > _PEER_BYTES:
            case.too_large.append("Gram")
        else:
            self._add_formula(case, "Gram", run, peers.gram_mmd)
        return case

    def _points(self, count: int, width: int) -> Tensor:
        """They vary most in a few directions, as embeddings do."""
        torch.manual_seed(0)
        x = torch.randn(count, 8) @ torch.randn(8, width) / 3 + torch.randn(count, width) / 2
        return x.to(self.device)

    def _add_formula(
        self, case: Case, name: str, run: Callable[..., Results], formula: Callable[..., Tensor]
    ) -> None:
        case.calls[name] = partial(run, formula)
        if self.compiled:
            compiled = torch.compile(formula, dynamic=False, fullgraph=True)
            case.calls[f"{name}, compiled"] = partial(run, compiled)
