"""`make demo-factory`: from clear streets to foggy ones, with no clear one at hand."""

from pathlib import Path

from fsda_core.data import write_demo_set
from fsda_core.evaluation import Scores
from fsda_core.log import logger

from .chain import TWIN
from .factory import run_factory


def run_demo(out: Path) -> dict[str, Scores]:
    """Run again on the same folder, it continues, or prints the finished run's scores."""
    folder = out / "demo-scenes"
    logger.info(f"Drawing foggy streets in {folder}.")
    shots, test = (write_demo_set(folder, name) for name in ("shots", "test"))
    # The shots' labels are not used. The texture loss and the metrics would need downloads.
    offline = ["SFFSDA.ADAPT.TEXTURE_WEIGHT", 0, "SFFSDA.METRICS.ENABLED", False]
    return run_factory(
        "demo-generator",
        out,
        detector="demo-ssd",
        labels=TWIN,
        overrides=offline,
        target=shots,
        test=test,
    )
