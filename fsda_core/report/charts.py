"""Charts as SVG. Users' text goes into captions, never into a chart."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.rcsetup import cycler

from .page import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ["#999999", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000"]
_STYLE = {"svg.fonttype": "none", "font.size": 9, "axes.spines.top": False}
_STYLE |= {"axes.spines.right": False, "axes.prop_cycle": cycler(color=_COLOURS)}


def line_chart(
    lines: Mapping[str, tuple[Sequence[float] | np.ndarray, ...]],
    axis_names: tuple[str, str],
    caption: str,
    unit_square: bool = False,
) -> Figure:
    with _drawing(file := io.BytesIO()) as axes:
        for name, (x, y) in lines.items():
            axes.plot(x, y, label=name, marker="o" if len(x) == 1 else "")
        axes.set(xlabel=axis_names[0], ylabel=axis_names[1])
        if unit_square:
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
    return Figure(file.getvalue(), "image/svg+xml", caption)


def scatter_chart(clouds: Mapping[str, np.ndarray], caption: str) -> Figure:
    """Named `[K,2]` points, on axes that have no meaning."""
    with _drawing(file := io.BytesIO()) as axes:
        for name, points in clouds.items():
            axes.scatter(points[:, 0], points[:, 1], s=9, linewidths=0, label=name)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    return Figure(file.getvalue(), "image/svg+xml", caption)


@contextmanager
def _drawing(file: io.BytesIO) -> Iterator["Axes"]:
    from matplotlib.figure import Figure as Canvas  # slow, and scoring has no use for it

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        canvas = Canvas((3.6, 3.2), layout="constrained")
        yield canvas.subplots()
        canvas.legend(loc="outside upper center", ncols=2, frameon=False)
        canvas.savefig(file, format="svg", metadata={"Date": None})
