"""A reader for each label format, and choosing one from a path."""

from .choice import read_labels

__all__ = ["read_labels"]
