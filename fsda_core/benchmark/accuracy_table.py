"""Tables from the raw results of `fsda benchmark accuracy`."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from scipy import stats
from tabulate import tabulate

from ..errors import UserError, refusing_damage, require_format
from ..evidence import SOURCE_ONLY
from ..parsing import read_json, read_text

FORMAT_VERSION = 1
_KIND = "a benchmark's results"
_MARKED_TABLE = re.compile(r"(<!-- table: (.+?) -->\n)(?:\|.*\n|\n)*(<!-- end -->)?")

Runs = dict[tuple[str, int, int], Mapping[str, Any]]  # by pair, shot set and seed


def accuracy_table(results: Mapping[str, Any]) -> str:
    """Markdown. docs/benchmarking.md explains the columns."""
    rows: dict[str, Runs] = {}
    for run in results["runs"]:
        rows.setdefault(run["row"], {})[run["pair"], run["shot_set"], run.get("seed", 0)] = run
    pairs = list(dict.fromkeys(run["pair"] for run in results["runs"]))
    reference, score = results["reference"], results["score"]
    lines = []
    for name, runs in rows.items():
        line = {"Method": _as_text(name)}
        for pair in pairs:
            scores = [run["scores"][score] for run in runs.values() if run["pair"] == pair]
            line[_as_text(pair if score == "AP" else f"{pair}, {score}")] = _mean_and_spread(scores)
        means = (mean(run["scores"][key] for run in runs.values()) for key in ("AP", "AP50"))
        whole = {run["pair"] for run in runs.values()} == set(pairs)
        line["Mean AP / AP50"] = " / ".join(f"{value:.1f}" for value in means) if whole else ""
        differences = (
            [] if name == reference else _differences(runs, rows.get(reference, {}), score)
        )
        line[f"Against {_as_text(reference)}"] = _paired(differences)
        if SOURCE_ONLY in rows:
            gains = [] if name == SOURCE_ONLY else _differences(runs, rows[SOURCE_ONLY], score)
            line["Least gain"] = f"{min(gains):+.1f}" if gains else ""
        line["Minutes"] = f"{mean(run['seconds'] for run in runs.values()) / 60:.1f}"
        for title, key in (("MB", "megabytes"), ("Images/s", "images_a_second")):
            if values := [run[key] for run in runs.values() if key in run]:
                line[title] = " to ".join(dict.fromkeys(f"{f(values):.0f}" for f in (min, max)))
        lines.append(line)
    return tabulate(lines, "keys", "github", disable_numparse=True)


def table_of_file(path: Path) -> str:
    require_format(results := read_json(path), FORMAT_VERSION, path, _KIND, key="runs")
    with refusing_damage(path, _KIND):
        return accuracy_table(results)


def with_fresh_tables(page: Path) -> str:
    """A Markdown page's text, with each `<!-- table: FILE -->` followed by that file's table."""

    def fresh(marked: re.Match[str]) -> str:
        if not marked[3]:
            raise UserError(f"{page}: only a table may stand between {marked[2]} and <!-- end -->.")
        return f"{marked[1]}{table_of_file(page.parent / marked[2])}\n{marked[3]}"

    return _MARKED_TABLE.sub(fresh, read_text(page))


def _differences(runs: Runs, others: Runs, score: str) -> list[float]:
    shared = (key for key in runs if key in others)
    return [runs[key]["scores"][score] - others[key]["scores"][score] for key in shared]


def _mean_and_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(set(values)) > 1 else "")


def _paired(differences: Sequence[float]) -> str:
    """Their mean, with Student's 95% interval."""
    if len(distinct := set(differences)) < 2:  # seeds repeat what does not train
        return "".join(f"{difference:+.1f}" for difference in distinct)
    count = len(differences)
    margin = stats.t.ppf(0.975, count - 1) * stdev(differences) / math.sqrt(count)
    verdict = "" if abs(mean(differences)) > margin else ", within noise"
    return f"{mean(differences):+.1f} ± {margin:.1f}{verdict}"


def _as_text(name: str) -> str:
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", html.escape(" ".join(name.split()), quote=False))
