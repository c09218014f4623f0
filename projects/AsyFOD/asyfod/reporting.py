"""What `fsda adapt` says of its model: the scores, the verdict and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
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

from .schedule import Trained
from .views import instance_sections

VERDICT = "verdict.json"
_FORMAT_VERSION = 1
_SOURCE_IMAGES = 100
_UNMEASURED = Verdict(
    "unmeasured",
    "Whether adaptation helped was not measured.",
    "Give --test, or labelled shots and --folds of 2 or more.",
)
_NOT_ADAPTED = Verdict("unmeasured", "Nothing was adapted.", "This is the source detector.")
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
        runs: each row's, on all the shots.
        fold_runs: the same for each fold that was trained.
    """

    cfg: CfgNode
    data: RunData
    method: str
    runs: Mapping[str, Trained]
    folds: Folds | None
    fold_runs: Sequence[Mapping[str, Trained]]


@dataclass
class _Findings:
    """
    Attributes:
        record: the content of `verdict.json`.
        results: that of `results.json`.
        shown: the comparison that the curves and pictures are of.
    """

    verdict: Verdict
    record: dict[str, Any]
    results: dict[str, Scores]
    shown: Comparison | None = None
    source_gain: float = 0.0
    notes: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)


def report(outcome: Outcome, out: Path, command: Section) -> dict[str, Scores]:
    """Write `results.json`, `verdict.json` and the pictures, and return the first's content."""
    cfg, data, method, model = outcome.cfg, outcome.data, outcome.method, out / FINAL_MODEL
    findings = _Findings(
        _UNMEASURED if outcome.folds is None else _ONE_SAMPLE,
        {"format_version": _FORMAT_VERSION, "method": method},
        {row: run.scores for row, run in outcome.runs.items() if run.scores},
    )
    if findings.results:
        write_json(out / RESULTS, findings.results, indent=2)
    if method != SOURCE_ONLY:
        _add_source_domain(findings, outcome)
    if outcome.folds and outcome.fold_runs:
        _add_estimate(findings, outcome, outcome.folds, out)
    if data.tests:
        _add_test(findings, outcome)

    parts, models = findings.sections, {r: outcome.runs[r].model for r in (SOURCE_ONLY, method)}
    save_before_after(models, (data.tests or data.shots)[0], cfg, out / BEFORE_AFTER)
    if shown := findings.shown:
        parts += [sections.curve_section(shown), sections.picture_section(shown, method, model)]
    else:
        parts.append(sections.sheet_section(out / BEFORE_AFTER))
    if method == SOURCE_ONLY:
        findings.verdict = _NOT_ADAPTED
    else:
        unseen = next(iter(data.tests), None)
        parts += instance_sections(cfg, models, data.source[0], data.shots[0], unseen)
    parts += [sections.loss_section({r: run.folder for r, run in outcome.runs.items()}), command]

    verdict, notes, results = findings.verdict, findings.notes, findings.results
    write_json(out / VERDICT, findings.record | {"verdict": verdict.kind}, indent=2)
    write_report(out / REPORT, "fsda adapt", verdict, notes, parts)
    table = f"\n{score_table(results, SOURCE_ONLY)}\n" if results else ""
    logger.info("\n".join([table, str(verdict), *notes, "", f"Model:  {model}"]))
    logger.info(f"Report: {out / REPORT}")
    return results


def _add_estimate(findings: _Findings, outcome: Outcome, folds: Folds, out: Path) -> None:
    method = outcome.method
    findings.shown = comparison = _cross_validated(outcome, folds)
    findings.verdict = verdict = judge(
        comparison, method, estimated=True, source_gain=findings.source_gain
    )
    findings.record["estimate"] = _as_json(verdict)
    if verdict.kind != "too-few" and (threshold := recommend_threshold(comparison, method)):
        store_threshold(outcome.runs[method].model, threshold)
        findings.record["threshold"] = threshold
        findings.notes.append(
            f"The recommended threshold is {threshold:g}. The model now holds it."
        )
    introduction = (
        f"Estimates. Each shot is scored by a model that was adapted without it, in "
        f"{len(outcome.fold_runs)} folds. The final model has had all the shots."
    )
    findings.sections.insert(
        0, sections.score_section("Estimated scores", introduction, comparison, method)
    )
    if not findings.results:
        for row in comparison.contenders:
            findings.results[row] = comparison.scores(row) | {"estimate": True}
        write_json(out / RESULTS, findings.results, indent=2)


def _add_test(findings: _Findings, outcome: Outcome) -> None:
    """It overrules the estimate."""
    findings.shown = comparison = _tested(outcome)
    findings.sections.insert(
        0, sections.score_section("Scores", "On the test set.", comparison, outcome.method)
    )
    if outcome.method != SOURCE_ONLY:
        findings.verdict = judge(comparison, outcome.method, source_gain=findings.source_gain)
        findings.record["test"] = _as_json(findings.verdict)


def _add_source_domain(findings: _Findings, outcome: Outcome) -> None:
    comparison = _on_source(outcome)
    before, after = (comparison.score(row).value for row in comparison.contenders)
    findings.record["source"] = {"before": before, "after": after}
    findings.source_gain = after - before
    findings.notes.append(f"On source images, AP goes from {before:.1f} to {after:.1f}.")
    introduction = (
        f"What the model keeps, on {len(comparison.groups)} of the source images. Training saw "
        "them, so all these scores flatter."
    )
    findings.sections.append(
        sections.score_section("Source domain", introduction, comparison, outcome.method)
    )


def _tested(outcome: Outcome) -> Comparison:
    test = outcome.data.tests[0]
    contenders = {
        row: Contender(
            [run.model] * len(test.records), results_file(run.folder / "inference", test)
        )
        for row, run in outcome.runs.items()
    }
    return Comparison(outcome.cfg, test, contenders)


def _cross_validated(outcome: Outcome, folds: Folds) -> Comparison:
    contenders = {SOURCE_ONLY: Contender([outcome.runs[SOURCE_ONLY].model] * len(folds.groups))}
    for row in outcome.fold_runs[0]:
        models = [outcome.fold_runs[fold][row].model for fold in folds.held_out_in]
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
    contenders = {row: Contender([outcome.runs[row].model] * len(records)) for row in rows}
    return Comparison(outcome.cfg, replace(source, records=records), contenders)


def _as_json(verdict: Verdict) -> dict[str, Any]:
    return asdict(verdict) | {"gain": verdict.gain and verdict.gain._asdict()}
