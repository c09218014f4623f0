"""What `fsda adapt` says of its model: the scores, the verdict and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from fsda_core.checkpoint import store_threshold
from fsda_core.engine import RunData
from fsda_core.engine.run_folder import FINAL_MODEL
from fsda_core.evaluation import Scores, results_file
from fsda_core.evidence import (
    SOURCE_ONLY,
    Comparison,
    Contender,
    Folds,
    Verdict,
    judge,
    recommend_threshold,
)
from fsda_core.files import write_json
from fsda_core.log import logger
from fsda_core.report import (
    BEFORE_AFTER,
    REPORT,
    RESULTS,
    Section,
    save_before_after,
    score_table,
    sections,
    write_report,
)

from .views import instance_sections

VERDICT = "verdict.json"
_FORMAT_VERSION = 1
_SOURCE_IMAGES = 100
_UNMEASURED = Verdict(
    "unmeasured",
    "Whether adaptation helped was not measured.",
    "Give --test, or labelled shots and --folds of 2 or more.",
)
_ONE_SAMPLE = Verdict(
    "too-few",
    "The shots are too few to tell.",
    "Cross-validation needs boxes in two images that are not near copies. Label more images.",
)


@dataclass(frozen=True)
class Outcome:
    """
    Attributes:
        cfg: the method's, with its model's settings.
        runs: each row's folder.
        scores: each row's, on the test set.
        fold_runs: for each fold that was trained, each row's folder.
    """

    cfg: CfgNode
    data: RunData
    method: str
    runs: Mapping[str, Path]
    scores: Mapping[str, Scores]
    folds: Folds | None
    fold_runs: Sequence[Mapping[str, Path]]

    def model(self, row: str) -> Path:
        return self.runs[row] / FINAL_MODEL


def report(outcome: Outcome, out: Path, command: Section) -> dict[str, Scores]:
    """Write `results.json`, `verdict.json` and the pictures, and return the first's content."""
    cfg, data, method, model = outcome.cfg, outcome.data, outcome.method, out / FINAL_MODEL
    results, notes, parts = dict(outcome.scores), [], []
    verdict, shown = _UNMEASURED if outcome.folds is None else _ONE_SAMPLE, None
    record: dict[str, Any] = {"format_version": _FORMAT_VERSION, "method": method}
    if results:
        write_json(out / RESULTS, results, indent=2)

    if outcome.folds and outcome.fold_runs:
        shown = _cross_validated(outcome, outcome.folds)
        verdict = judge(shown, method, estimated=True)
        record["estimate"] = _as_json(verdict)
        if verdict.kind != "too-few" and (threshold := recommend_threshold(shown, method)):
            store_threshold(model, record.setdefault("threshold", threshold))
            notes.append(f"The recommended threshold is {threshold:g}. The model now holds it.")
        introduction = (
            f"Estimates. Each shot is scored by a model that was adapted without it, in "
            f"{len(outcome.fold_runs)} folds. The final model has had all the shots."
        )
        parts.append(sections.score_section("Estimated scores", introduction, shown, method))
        if not results:
            results = {row: shown.scores(row) | {"estimate": True} for row in shown.contenders}
            write_json(out / RESULTS, results, indent=2)
    if data.tests:
        shown = _tested(outcome)
        parts.insert(0, sections.score_section("Scores", "On the test set.", shown, method))
        if method != SOURCE_ONLY:
            record["test"] = _as_json(verdict := judge(shown, method))
    if shown:
        parts += [sections.curve_section(shown), sections.picture_section(shown, method, model)]

    models = {row: outcome.model(row) for row in (SOURCE_ONLY, method)}
    save_before_after(models, (data.tests or data.shots)[0], cfg, out / BEFORE_AFTER)
    if not shown:
        parts.append(sections.sheet_section(out / BEFORE_AFTER))
    if method == SOURCE_ONLY:
        verdict = Verdict("unmeasured", "Nothing was adapted.", "This is the source detector.")
    else:
        on_source = _on_source(outcome)
        before, after = (on_source.score(row).value for row in models)
        record["source"] = {"before": before, "after": after}
        notes.append(f"On source images, AP goes from {before:.1f} to {after:.1f}.")
        introduction = (
            f"What the model keeps, on {len(on_source.groups)} of the source images. Training "
            "saw them, so all these scores flatter."
        )
        parts.append(sections.score_section("Source domain", introduction, on_source, method))
        unseen = next(iter(data.tests), None)
        parts += instance_sections(cfg, models, data.source[0], data.shots[0], unseen)

    write_json(out / VERDICT, record | {"verdict": verdict.kind}, indent=2)
    parts += [sections.loss_section(outcome.runs), command]
    write_report(out / REPORT, "fsda adapt", verdict, notes, parts)
    table = f"\n{score_table(results, SOURCE_ONLY)}\n" if results else ""
    logger.info("\n".join([table, str(verdict), *notes, "", f"Model:  {model}"]))
    logger.info(f"Report: {out / REPORT}")
    return results


def _tested(outcome: Outcome) -> Comparison:
    test = outcome.data.tests[0]
    contenders = {
        row: Contender(
            [outcome.model(row)] * len(test.records), results_file(folder / "inference", test)
        )
        for row, folder in outcome.runs.items()
    }
    return Comparison(outcome.cfg, test, contenders)


def _cross_validated(outcome: Outcome, folds: Folds) -> Comparison:
    contenders = {SOURCE_ONLY: Contender([outcome.model(SOURCE_ONLY)] * len(folds.groups))}
    for row in outcome.fold_runs[0]:
        models = [outcome.fold_runs[fold][row] / FINAL_MODEL for fold in folds.held_out_in]
        contenders[row] = Contender(models)
    return Comparison(outcome.cfg, folds.shots, contenders, folds.groups)


def _on_source(outcome: Outcome) -> Comparison:
    source = outcome.data.source[0]
    labelled = [record for record in source.records if record["annotations"]]
    records = labelled[:: max(1, len(labelled) // _SOURCE_IMAGES)][:_SOURCE_IMAGES]
    # Difficult boxes count here: the model trained on them.
    records = [
        {**r, "annotations": [box | {"difficult": False} for box in r["annotations"]]}
        for r in records
    ]
    rows = (SOURCE_ONLY, outcome.method)
    contenders = {row: Contender([outcome.model(row)] * len(records)) for row in rows}
    return Comparison(outcome.cfg, replace(source, records=records), contenders)


def _as_json(verdict: Verdict) -> dict[str, Any]:
    return asdict(verdict) | {"gain": verdict.gain and verdict.gain._asdict()}
