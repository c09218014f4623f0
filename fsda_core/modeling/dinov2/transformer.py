from functools import partial
from typing import Any

import torch
from timm.layers import resample_patch_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 16
TAPS = 4
HEAD_WIDTH = 64
_GRID = 37  # of the published position embeddings
_MOST_UNFUSED = 2500  # tokens, whose weights on each other are then all in memory


class Transformer(nn.Module):
    """
    DINOv2's network, for images of any size. Its patches are 16 pixels and not 14, so that tokens
    lie on the cells of a convolutional network.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, STRIDE, STRIDE)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + _GRID**2, width))
        norm: Any = partial(nn.LayerNorm, eps=1e-6)
        self.blocks = nn.ModuleList(
            Block(width, width // HEAD_WIDTH, qkv_bias=True, init_values=1.0, norm_layer=norm)
            for _ in range(depth)
        )

    def load_published(self, state: dict[str, Tensor]) -> None:
        """The kernel is resampled so that a patch gives what it would if it were shrunk to 14."""
        kernel = resample_patch_embed(state["patches.weight"], [STRIDE, STRIDE])
        self.load_state_dict(state | {"patches.weight": kernel})

    def forward(self, x: Tensor) -> Tensor:
        """Normalised `[N,3,H,W]` -> `[N,TAPS*width,H/16,W/16]`, from blocks at even distances."""
        x = self.patches(x)
        count, width, rows, columns = x.shape
        grid = self.positions[:, 1:].unflatten(1, (_GRID, _GRID)).permute(0, 3, 1, 2)
        x = x + F.interpolate(grid, (rows, columns), mode="bicubic").to(x.dtype)
        first = (self.class_token + self.positions[:, :1]).to(x.dtype).expand(count, -1, -1)
        x, taps = torch.cat([first, x.flatten(2).mT], dim=1), []
        for number, block in enumerate(self.blocks, start=1):
            x = _through(block, x)
            if number % (len(self.blocks) // TAPS) == 0:
                taps.append(F.layer_norm(x[:, 1:], (width,)))
        return torch.cat(taps, dim=2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


def _through(block: Any, x: Tensor) -> Tensor:
    """`block(x)`, in a form that is quicker on a CPU. Tokens in 16 bits stay so."""
    heads = block.attn.qkv(block.norm1(x)).unflatten(2, (3, -1, HEAD_WIDTH))
    mixed = _attention(*heads.permute(2, 0, 3, 1, 4).unbind()).transpose(1, 2).flatten(2)
    x = x.addcmul(block.attn.proj(mixed), block.ls1.gamma.to(x.dtype))
    return x.addcmul(block.mlp(block.norm2(x)), block.ls2.gamma.to(x.dtype))


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """In bfloat16 on a CPU, two products take a third of the time of torch's fused kernel."""
    if queries.is_cpu and queries.dtype == torch.bfloat16 and queries.shape[2] <= _MOST_UNFUSED:
        return (queries * HEAD_WIDTH**-0.5 @ keys.mT).softmax(3) @ values
    return F.scaled_dot_product_attention(queries, keys, values)
