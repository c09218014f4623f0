from dataclasses import dataclass
from statistics import median_low

from .comparison import CONFIDENCE, Comparison, Interval

_FEWEST_SAMPLES = 3
_NEGLIGIBLE = 1.0  # AP


@dataclass(frozen=True)
class Verdict:
    """`kind` is "helped", "harmed", "unclear", "too-few" or "unmeasured"."""

    kind: str
    headline: str
    reason: str
    gain: Interval | None = None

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
    reason = f"{method} scores {value:+.1f} AP against the source detector"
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
        return Verdict("too-few", headline, f"{reason} {advice}", gain)
    if low > max(0, source_gain):
        return Verdict("helped", "Adaptation helped.", reason, gain)
    if low > 0:
        headline = "The shots may have added nothing."
        doubt = f"Source images gain {source_gain:.1f} too, so longer training may be all there is."
        return Verdict("unclear", headline, f"{reason} {doubt}", gain)
    if high < 0:
        return Verdict("harmed", "Adaptation did harm. Keep the source detector.", reason, gain)
    if value < _NEGLIGIBLE:
        return Verdict("unclear", "Adaptation does not seem to help.", reason, gain)
    return Verdict("unclear", "The gain cannot be told from noise.", reason, gain)
