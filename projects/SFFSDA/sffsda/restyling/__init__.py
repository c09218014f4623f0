"""Restyling a generator with a few images and a phrase: Eq. 1 to 5."""

from .stage import Guidance, adapt_generator

__all__ = ["Guidance", "adapt_generator"]
