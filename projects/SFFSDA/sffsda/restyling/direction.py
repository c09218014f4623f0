"""Text guidance (Eq. 3 and 4): images move the way that the words do, in CLIP's space."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as transforms

from fsda_core.errors import UserError

from ..imagenet_features import Standardize

_TEMPLATES = (
    "{}",
    "a {}",
    "a {} image",
    "a picture in the style of {}",
    "an example of {}",
    "a small {} picture",
)
# At the start the images are equal and their difference has no direction.
_MIN_SHIFT = 0.05


class Clip(nn.Module):
    """A frozen CLIP, whose image side is differentiable. Embeddings have unit length."""

    def __init__(self, name: str) -> None:
        """`name` is an open_clip architecture and its weights' tag, joined by a slash."""
        import open_clip  # takes seconds, and most commands have no use for it

        super().__init__()
        architecture, _, tag = name.partition("/")
        # open_clip would also take a path or a repository, and unpickle what it finds there.
        if (architecture, tag) not in open_clip.list_pretrained():
            raise UserError(f"The CLIP model {name!r} is not among open_clip.list_pretrained().")
        try:
            self.model = open_clip.create_model(architecture, tag).eval().requires_grad_(False)
        except Exception as error:  # open_clip passes on whatever its HTTP client raises
            raise UserError(
                f"Cannot load CLIP {name}: {error}\nConnect to huggingface.co once, or leave out "
                "the phrases."
            ) from error
        self.tokenizer = open_clip.get_tokenizer(architecture)
        expects = open_clip.get_model_preprocess_cfg(self.model)
        self.size, self.standardize = expects["size"], Standardize(expects["mean"], expects["std"])

    def embed_images(self, images: Tensor) -> Tensor:
        """`[N,3,H,W]` from -1 to 1."""
        square = transforms.center_crop(images, [min(images.shape[2:])] * 2)
        square = F.interpolate(square, self.size, mode="bicubic", antialias=True)
        return self.model.encode_image(self.standardize(square), normalize=True)

    @torch.no_grad()
    def embed_phrase(self, phrase: str) -> Tensor:
        """`[templates,D]`"""
        tokens = self.tokenizer([template.format(phrase) for template in _TEMPLATES])
        return self.model.encode_text(tokens.to(self.model.logit_scale.device), normalize=True)


class DirectionLoss:
    def __init__(self, clip: Clip, source_text: str, target_text: str) -> None:
        self.clip = clip
        shift = (clip.embed_phrase(target_text) - clip.embed_phrase(source_text)).mean(0)
        self.text_direction = F.normalize(shift, dim=0)

    def __call__(self, original: Tensor, restyled: Tensor) -> Tensor:
        shift = self.clip.embed_images(restyled) - self.clip.embed_images(original)
        return 1 - (F.normalize(shift, eps=_MIN_SHIFT) @ self.text_direction).mean()
