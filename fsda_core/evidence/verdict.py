from dataclasses import dataclass
from functools import partial
from statistics import median_low

from .comparison import BASELINES, CONFIDENCE, SOURCE_ONLY, Comparison, Interval

_FEWEST_SAMPLES = 3
_NEGLIGIBLE = 1.0  # AP


@dataclass(frozen=True)
class Verdict:
    """`kind` is "helped", "harmed", "unclear", "too-few" or "unmeasured"."""

    kind: str
    headline: str
    reason: str
    gain: Interval | None = None
    baseline: str = SOURCE_ONLY  # the row that the gain is over

    def __str__(self) -> str:
        return f"{self.headline} {self.reason}"


def judge(
    comparison: Comparison, method: str, estimated: bool = False, source_gain: float = 0.0
) -> Verdict:
    """
    Args:
        estimated: the comparison is a cross-validation over the shots.
        source_gain: the method's on source images. Longer training gives that with no shots too.
    """
    gain, count = comparison.gain(method), len(comparison.dataset.records)
    value, low, high = gain
    verdict = partial(Verdict, gain=gain, baseline=comparison.baseline)
    reason = f"{method} scores {value:+.1f} AP against {BASELINES[comparison.baseline]}"
    if low is not None:
        reason += f" ({CONFIDENCE:.0%} interval: {low:+.1f} to {high:+.1f})"
    reason += (
        f". That is an estimate, by cross-validation over the {count} shots."
        if estimated
        else f", on {count} test images."
    )
    samples = len(set(comparison.groups))
    if samples < count:
        reason += f" Near copies count once, which leaves {samples}."
    typical = median_low(comparison.samples_of_classes().values())
    if low is None or high is None or samples < _FEWEST_SAMPLES or typical < 2:
        headline = f"The {'shots' if estimated else 'test images'} are too few to tell."
        advice = "Do not rely on it: label at least three different images of each class."
        return verdict("too-few", headline, f"{reason} {advice}")
    if low > 0 and (comparison.gain(method, over=SOURCE_ONLY).low or 0) > source_gain:
        return verdict("helped", "Adaptation helped.", reason)
    if low > 0:
        headline = "The shots may have added nothing."
        doubt = f"Source images gain {source_gain:.1f} too, so longer training may be all there is."
        return verdict("unclear", headline, f"{reason} {doubt}")
    if high < 0:
        return verdict("harmed", "Adaptation did harm.", reason)
    if value < _NEGLIGIBLE:
        return verdict("unclear", "Adaptation does not seem to help.", reason)
    return verdict("unclear", "The gain cannot be told from noise.", reason)
