"""A detector as one ONNX file, from the image to the boxes of `fsda predict`."""

from .onnx_file import export_onnx

__all__ = ["export_onnx"]
