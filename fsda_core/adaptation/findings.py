"""What is measured of an adapted model: on the test set, by cross-validation and on the source."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from detectron2.config import CfgNode

from ..data import Dataset
from ..engine.stages import Trained
from ..evaluation import Scores
from ..evidence import (
    SOURCE_ONLY,
    Comparison,
    Contender,
    Folds,
    Verdict,
    judge,
    recommend_threshold,
)
from ..report import Section
from ..report.sections import score_section

_SOURCE_IMAGES = 100
_NOT_ADAPTED = Verdict("unmeasured", "Nothing was adapted.", "This is the source detector.")
_NEW_DETECTOR = Verdict(
    "unmeasured", "A new detector was trained.", "There is no source detector to compare it with."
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
        cfg: under which the models detect.
        method: the row of the model to judge.
        rows: each in our own checkpoint format.
        targets: the target images that the run has seen.
        remedy: how to get a verdict, if there is nothing to measure on.
        fold_rows: for each fold that was trained, the rows that depend on the shots.
    """

    cfg: CfgNode
    method: str
    rows: Mapping[str, Trained]
    test: Dataset | None
    targets: Dataset | None
    remedy: str
    source: Dataset | None = None
    folds: Folds | None = None
    fold_rows: Sequence[Mapping[str, Trained]] = ()


class Findings:
    """
    Attributes:
        record: what `verdict.json` says besides the verdict.
        results: the content of `results.json`.
        decisive: the comparison that the verdict is from. A test set overrules an estimate.
    """

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.method = outcome, outcome.method
        self.verdict = Verdict(
            "unmeasured", "Whether adaptation helped was not measured.", outcome.remedy
        )
        self.record: dict[str, Any] = {}
        self.results: dict[str, Scores] = {r: t.scores for r, t in outcome.rows.items() if t.scores}
        self.decisive: Comparison | None = None
        self.notes: list[str] = []
        self.sections: list[Section] = []
        self._source_gain = 0.0

        adapted = SOURCE_ONLY in outcome.rows and self.method != SOURCE_ONLY
        if not adapted:
            self.verdict = _NOT_ADAPTED if self.method == SOURCE_ONLY else _NEW_DETECTOR
        elif outcome.source:
            self._on_source(outcome.source)
        if outcome.folds and outcome.fold_rows:
            self._estimate(outcome.folds)
        elif outcome.folds:
            self.verdict = _ONE_SAMPLE
        if test := outcome.test:
            contenders = {
                row: Contender([trained.model] * len(test.records), trained.detections)
                for row, trained in outcome.rows.items()
            }
            self._show(
                tested := Comparison(outcome.cfg, test, contenders), "Scores", "On the test set."
            )
            if adapted:
                self._judge(tested, "test")

    def _estimate(self, folds: Folds) -> None:
        outcome = self.outcome
        contenders = {
            row: Contender(
                [outcome.fold_rows[fold].get(row, trained).model for fold in folds.held_out_in]
            )
            for row, trained in outcome.rows.items()
        }
        comparison = Comparison(outcome.cfg, folds.shots, contenders, folds.groups)
        introduction = (
            f"Estimates. Each shot is scored by a model that was adapted without it, in "
            f"{len(outcome.fold_rows)} folds. The final model has had all the shots."
        )
        self._show(comparison, "Estimated scores", introduction)
        self._judge(comparison, "estimate")
        enough = self.verdict.kind != "too-few"
        if enough and (threshold := recommend_threshold(comparison, self.method)):
            self.record["threshold"] = threshold
            self.notes.append(f"The adapted model holds its recommended threshold, {threshold:g}.")
        if not self.results:
            self.results = {row: comparison.scores(row) | {"estimate": True} for row in contenders}

    def _on_source(self, source: Dataset) -> None:
        labelled = [record for record in source.records if record["annotations"]]
        records = labelled[:: max(1, len(labelled) // _SOURCE_IMAGES)][:_SOURCE_IMAGES]
        # Difficult boxes count here: the model trained on them.
        records = [
            {**r, "annotations": [box | {"difficult": False} for box in r["annotations"]]}
            for r in records
        ]
        contenders = {
            row: Contender([self.outcome.rows[row].model] * len(records))
            for row in (SOURCE_ONLY, self.method)
        }
        comparison = Comparison(self.outcome.cfg, replace(source, records=records), contenders)
        before, after = (comparison.score(row).value for row in contenders)
        self.record["source"] = {"before": before, "after": after}
        self._source_gain = after - before
        self.notes.append(f"On source images, AP goes from {before:.1f} to {after:.1f}.")
        introduction = (
            f"What the model keeps, on {len(records)} of the source images. Training saw them, so "
            "all these scores flatter."
        )
        self.sections.append(score_section("Source domain", introduction, comparison, self.method))

    def _show(self, comparison: Comparison, title: str, introduction: str) -> None:
        self.decisive = comparison
        self.sections.insert(0, score_section(title, introduction, comparison, self.method))

    def _judge(self, comparison: Comparison, kind: str) -> None:
        self.verdict = judge(comparison, self.method, kind == "estimate", self._source_gain)
        gain = self.verdict.gain
        self.record[kind] = asdict(self.verdict) | {"gain": gain and gain._asdict()}
