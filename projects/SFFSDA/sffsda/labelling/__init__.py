"""The few labelled generated images that the label head learns from."""

from .exchange import export_labels, import_labels
from .label_set import LabelSet
from .stage import label, open_labels

__all__ = ["LabelSet", "export_labels", "import_labels", "label", "open_labels"]
