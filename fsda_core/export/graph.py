"""
The steps of `fsda_core.inference` as one ONNX graph. torch exports each from the code that
`fsda predict` runs; only the loop over an image's tiles is written here.
"""

import io
import logging
import operator
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import onnx
import torch
from onnx import compose, parser
from onnxscript import opset18, optimizer
from torch import Tensor, nn
from torch.export import Dim
from torch.onnx import OnnxExporterError

from ..inference import Resizing
from ..inference.batching import detect_tiles
from ..inference.selection import Detections
from ..inference.tiles import Layout, cut, join
from ..modeling import Detector

op: Any = opset18  # its own annotations do not take a constant for an input

# One tile at a time, so that memory grows only with the frame's own pixels. A node of the domain
# `step` stands for the graph of that name.
_GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
detector (uint8[height, width, 3] image)
    => (float[detections, 4] boxes, float[detections] scores, int64[detections] classes)
    <float[0, 4] no_boxes = {}, float[0] no_scores = {}, int64[0] none = {}, int64[1] zero = {0}>
{
    tiles, origins, windows, shares, size, own = step.cut (image)
    counts = Shape <end = 1> (tiles)
    count = Squeeze (counts)
    all_boxes, all_scores, all_classes, all_tiles = Loop (count, , no_boxes, no_scores, none, none)
    <body = each_tile (int64 index, bool go, float[b, 4] b0, float[s] s0, int64[c] c0, int64[t] t0)
        => (bool go_on, float[?, 4] b2, float[?] s2, int64[?] c2, int64[?] t2)
    {
        go_on = Identity (go)
        indices = Unsqueeze (index, zero)
        tile = Gather (tiles, indices)
        b1, s1, c1, zeros = step.detect (tile)
        t1 = Add (zeros, index)
        b2 = Concat <axis = 0> (b0, b1)
        s2 = Concat <axis = 0> (s0, s1)
        c2 = Concat <axis = 0> (c0, c1)
        t2 = Concat <axis = 0> (t0, t1)
    }>
    boxes, scores, classes = step.join (
        all_boxes, all_scores, all_classes, all_tiles, origins, windows, shares, size, own
    )
}
"""


def onnx_model(detector: Detector) -> onnx.ModelProto:
    """`detect_image` for images of any size. The detector is on the CPU, in evaluation mode."""
    rule, most = detector.resizing, detector.selection.max_detections

    def cut_image(image: Tensor) -> tuple[Tensor, ...]:
        tiles, layout = cut(image.permute(2, 0, 1), rule)
        return tiles, *layout

    def join_tiles(*fields: Tensor) -> tuple[Tensor, ...]:
        return join(Detections(*fields[:4]), Layout(*fields[4:]), most)

    # The examples' values do not matter, but a size of 0 or 1 would be taken for a constant.
    image = torch.zeros(75, 100, 3, dtype=torch.uint8)
    tile, layout = cut(torch.zeros(3, rule.side, rule.side, dtype=torch.uint8), rule)
    tile = tile.new_zeros(1, 3, *[rule.side + -rule.side % rule.padded_to] * 2)
    sides = {} if rule.square else {2: _multiple("rows", rule), 3: _multiple("columns", rule)}
    found = torch.zeros(5, 4), torch.zeros(5), torch.zeros(5).long(), torch.zeros(5).long()
    placed = [field[:1].repeat(7, 1) for field in layout[:3]]
    steps = {
        "cut": _exported(_Step(cut_image), [image], [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]),
        "detect": _exported(_Step(detect_tiles, detector), [tile], [sides]),
        "join": _exported(
            _Step(join_tiles), [*found, *placed, *layout[3:]], [{0: Dim.DYNAMIC}] * 7 + [{}] * 2
        ),
    }
    model = parser.parse_model(_GRAPH)
    _insert_steps(model.graph, steps)
    return model


def _multiple(name: str, rule: Resizing) -> Any:
    return Dim.DYNAMIC if rule.multiple == 1 else rule.multiple * Dim(name, min=1)


class _Step(nn.Module):
    """torch exports modules, and looks for the weights in their children."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*self.parts, *tensors))


def _exported(step: _Step, examples: Sequence[Tensor], axes: Sequence[dict]) -> onnx.GraphProto:
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")  # of torch's own use of torch
        program = torch.onnx.export(
            step.eval(),
            tuple(examples),
            dynamic_shapes=(tuple(axes),),
            opset_version=op.version,
            custom_translation_table={
                torch.ops.fsda.resize.default: _resize,
                torch.ops.fsda.suppress.default: _suppress,
                operator.le: _at_most,
            },
            # Its rewrites fold each batch norm into a kernel, even if several layers share that.
            optimize=False,
            verbose=False,
        )
    assert program is not None and program.exported_program is not None
    # Where code reads a size as a number, torch quietly fixes it at the example's.
    if any(span.is_singleton() for span in program.exported_program.range_constraints.values()):
        raise OnnxExporterError("it turns the image's size into a constant, as `int` and `len` do.")
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    return program.model_proto.graph


def _insert_steps(graph: onnx.GraphProto, steps: dict[str, onnx.GraphProto]) -> None:
    nodes = []
    for node in graph.node:
        if node.op_type == "Loop":
            _insert_steps(node.attribute[0].g, steps)
        if node.domain != "step":
            nodes.append(node)
            continue
        step = compose.add_prefix_graph(steps[node.op_type], f"{node.op_type}/")
        graph.initializer.extend(step.initializer)
        nodes += map(_passed_on, node.input, [value.name for value in step.input])
        nodes += step.node
        nodes += map(_passed_on, [value.name for value in step.output], node.output)
    for node in nodes:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    graph.ClearField("node")
    graph.node.extend(nodes)


def _passed_on(source: str, target: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Identity", [source], [target])


def _at_most(size: Any, bound: Any) -> Any:
    """torch bounds the sizes that depend on the data, at times by more than 64 bits hold."""
    return op.LessOrEqual(size, min(bound, 2**63 - 1) if isinstance(bound, int) else bound)


def _resize(images: Any, size: Any, antialias: bool) -> Any:
    sizes = op.Concat(op.Shape(images, end=2), size, axis=0)
    flags = {"antialias": int(antialias), "exclude_outside": int(antialias)}
    return op.Resize(images, None, None, sizes, mode="linear", **flags)


def _suppress(boxes: Any, scores: Any, groups: Any, iou: Any) -> Any:
    """ONNX wants a row of scores for each group. A box scores -1 in the others' rows."""
    first, second = op.Constant(value_ints=[0]), op.Constant(value_ints=[1])
    zero, one = op.Constant(value_int=0), op.Constant(value_int=1)
    count = op.ReduceMax(op.Concat(groups, first, axis=0), keepdims=0)
    members = op.Equal(op.Unsqueeze(op.Range(zero, op.Add(count, one), one), second), groups)
    table = op.Where(members, scores, op.Constant(value_float=-1.0))
    picks = op.NonMaxSuppression(
        op.Unsqueeze(boxes, first),
        op.Unsqueeze(table, first),
        op.Shape(scores),
        op.Unsqueeze(op.CastLike(iou, scores), first),
        op.Constant(value_floats=[-0.5]),
    )
    return op.Gather(picks, op.Constant(value_int=2), axis=1)
