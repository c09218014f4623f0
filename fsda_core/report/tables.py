from collections.abc import Mapping

from tabulate import tabulate

from ..evaluation import Scores

RESULTS = "results.json"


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


def class_table(results: Mapping[str, Scores]) -> str:
    """AP50, with one row a class and one column a method."""
    keys = [key for key in next(iter(results.values())) if key.startswith("AP50-")]
    rows = [
        [key.removeprefix("AP50-"), *(scores[key] for scores in results.values())] for key in keys
    ]
    return tabulate(rows, ["AP50", *results], floatfmt=".1f", disable_numparse=[0])
