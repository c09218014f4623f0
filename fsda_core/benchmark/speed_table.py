from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

_STAGES = ("data", "forward")


def speed_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """Each row has its `seconds`, their `spread`, the `images` in that time, and its `stages`."""
    lines = [
        [
            name + ", captured" * row.get("captured", False),
            f"{row['images'] / row['seconds']:.1f}",
            f"{1000 * row['seconds']:.1f} ±{row['spread'] / 2:.0%}",
            *(f"{1000 * row['stages'][s]:.1f}" if s in row["stages"] else "" for s in _STAGES),
        ]
        for name, row in rows.items()
    ]
    return tabulate(lines, ["", "images/s", "ms", *_STAGES], "github", disable_numparse=True)
