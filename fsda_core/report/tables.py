from collections.abc import Mapping

from tabulate import tabulate

from ..evaluation import Scores


def score_table(results: Mapping[str, Scores], reference: str) -> str:
    """One row a method, with its gain over the `reference` row."""
    base = results[reference]
    rows = [
        [method, scores["AP"], scores["AP50"]]
        + [None if method == reference else scores[key] - base[key] for key in ("AP", "AP50")]
        for method, scores in results.items()
    ]
    headers = ["method", "AP", "AP50", "AP gain", "AP50 gain"]
    return tabulate(rows, headers, floatfmt=("", ".1f", ".1f", "+.1f", "+.1f"))
