"""`make demo`: from clear streets to foggy ones, by the same code as real data."""

from pathlib import Path

from fsda_core.data import write_demo_set
from fsda_core.data.wide_streets import write_wide_streets
from fsda_core.evaluation import Scores
from fsda_core.log import logger

from .adaptation import adapt


def run_demo(out: Path, source_steps: int = 700, steps: int = 150) -> dict[str, Scores]:
    """Run again on the same folder, it continues, or prints the finished run's scores."""
    folder = out / "demo-scenes"
    logger.info(f"Drawing streets in {folder}.")
    source, shots, test = (write_demo_set(folder, name) for name in ("source", "shots", "test"))
    return adapt(
        source,
        shots,
        out,
        test=test,
        weights="scratch",  # so that nothing is downloaded
        size=160,
        source_steps=source_steps,
        steps=steps,
        resume=True,
    )


def run_wide_demo(out: Path, twelve_bits: bool = False) -> dict[str, Scores]:
    """30-pixel objects in frames of 4000x3000, with a YOLOv5 at its defaults."""
    folder = out / "demo-scenes"
    logger.info(f"Drawing streets in {folder}.")
    write_wide_streets(folder, twelve_bits)
    source, shots, test = (folder / f"{name}.json" for name in ("source", "shots", "test"))
    return adapt(source, shots, out, test=test, weights="imagenet", resume=True)
