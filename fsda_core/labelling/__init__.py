"""The page on which a person draws and corrects boxes, for images of any origin."""

from .labels import ACCEPTED, DRAFT, REJECTED, UNREVIEWED, Box, LabelledImage, Labels, LabelStore
from .server import serve_page

__all__ = [
    "ACCEPTED",
    "DRAFT",
    "REJECTED",
    "UNREVIEWED",
    "Box",
    "LabelStore",
    "LabelledImage",
    "Labels",
    "serve_page",
]
