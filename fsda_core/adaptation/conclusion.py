"""What a command hands over: the model to deploy, the scores, the verdict and the report."""

from collections.abc import Sequence
from pathlib import Path

from ..checkpoint import store_threshold
from ..engine import run_folder
from ..engine.run_folder import FINAL_MODEL, REJECTED_MODEL
from ..errors import refusing_damage, require_format
from ..evaluation import Scores
from ..evidence import BASELINES, SOURCE_ONLY, Verdict
from ..files import write_json
from ..log import logger
from ..parsing import read_json
from ..report import (
    BEFORE_AFTER,
    REPORT,
    RESULTS,
    Section,
    class_table,
    save_before_after,
    score_table,
    sections,
    write_report,
)
from .findings import Findings, Outcome

VERDICT = "verdict.json"
_FORMAT_VERSION = 1
_REPORTS = (VERDICT, RESULTS, REPORT, BEFORE_AFTER)
OUTPUTS = (*run_folder.OUTPUTS, *_REPORTS)


def offer(model: Path, out: Path) -> None:
    """Hand over a model before it is judged. What `out` says of another one is removed."""
    handed = (file for name in (FINAL_MODEL, REJECTED_MODEL) if (file := out / name).exists())
    if run_folder.file_digest(model) not in map(run_folder.file_digest, handed):
        remove_reports(out)
        run_folder.hand_over(out, model)


def remove_reports(out: Path) -> None:
    for name in _REPORTS:
        (out / name).unlink(missing_ok=True)


def conclude(
    outcome: Outcome, out: Path, title: str, own_sections: Sequence[Section], command: Section
) -> dict[str, Scores]:
    """Judge the model, write all but the stages into `out`, and return `results.json`'s content."""
    findings, adapted = Findings(outcome), outcome.rows[outcome.method].model
    _keep_earlier_harm(findings, out / VERDICT)
    verdict, notes, results = findings.verdict, findings.notes, findings.results
    if threshold := findings.record.get("threshold"):
        store_threshold(adapted, threshold)
    losses = sections.loss_section({row: run.model.parent for row, run in outcome.rows.items()})
    # Before the models can change places.
    parts = [*findings.sections, *_pictures(findings, out), *own_sections, losses, command]

    instead = None
    if verdict.kind == "harmed":
        instead = outcome.rows.get(verdict.baseline, outcome.rows[SOURCE_ONLY]).model
        notes.append(
            f"{FINAL_MODEL} is therefore {BASELINES[verdict.baseline]}, not adapted. The adapted "
            f"model, which the scores of {outcome.method} are of, is {REJECTED_MODEL}."
        )
    record = {"format_version": _FORMAT_VERSION, "method": outcome.method, **findings.record}
    write_json(out / VERDICT, record | {"verdict": verdict.kind}, indent=2)
    run_folder.hand_over(out, adapted, instead)
    if results:
        write_json(out / RESULTS, results, indent=2)
        reference = (findings.decisive and findings.decisive.baseline) or outcome.method
        logger.info(f"\n{class_table(results)}\n\n{score_table(results, reference)}")
    else:
        (out / RESULTS).unlink(missing_ok=True)
    write_report(out / REPORT, title, verdict, notes, parts)
    logger.info("\n".join(["", str(verdict), *notes, "", f"Model:  {out / FINAL_MODEL}"]))
    logger.info(f"Report: {out / REPORT}")
    return results


def _keep_earlier_harm(findings: Findings, file: Path) -> None:
    """Repeating a command without its evidence does not clear a model."""
    if not file.exists():
        return
    require_format(earlier := read_json(file), _FORMAT_VERSION, file, "a verdict", key="verdict")
    kind = next((k for k in ("test", "estimate") if k in findings.record or k in earlier), None)
    if kind and kind not in findings.record and earlier["verdict"] == "harmed":
        with refusing_damage(file, "a verdict"):
            findings.record[kind] = earlier[kind]
            findings.verdict = Verdict(**earlier[kind] | {"gain": None})
        findings.notes.insert(0, "That is from an earlier run. Another --test can overrule it.")


def _pictures(findings: Findings, out: Path) -> list[Section]:
    outcome, shown = findings.outcome, findings.decisive
    if not (images := outcome.test or outcome.targets):
        return []
    pair = ((shown and shown.baseline) or SOURCE_ONLY, outcome.method)
    models = {row: outcome.rows[row].model for row in pair if row in outcome.rows}
    save_before_after(models, images, outcome.cfg, out / BEFORE_AFTER)
    if not shown:
        return [sections.sheet_section(out / BEFORE_AFTER)]
    pictures = sections.picture_section(shown, outcome.method, models[outcome.method])
    return [sections.curve_section(shown), pictures]
