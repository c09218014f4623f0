"""Label synthesis (Eq. 6 to 8): a CenterNet head on the frozen generator's features."""

from .fitting import fit_head
from .head import LabelHead
from .storage import load_head

__all__ = ["LabelHead", "fit_head", "load_head"]
