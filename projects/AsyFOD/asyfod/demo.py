"""`make demo`: from clear street scenes to foggy ones, by the same code as real data."""

from pathlib import Path

from fsda_core.data.scenes import write_scenes
from fsda_core.evaluation import Scores
from fsda_core.log import logger

from .adaptation import adapt

# Name, number of images and whether they are foggy. Each set has streets of its own.
_SETS = (("source", 400, False), ("shots", 8, True), ("test", 100, True))


def run_demo(out: Path, source_steps: int = 700, steps: int = 150) -> dict[str, Scores]:
    """Run again on the same folder, it continues, or prints the finished run's scores."""
    folder = out / "demo-scenes"
    logger.info(f"Drawing street scenes in {folder}.")
    source, shots, test = (
        write_scenes(folder, name, count, foggy, seed)
        for seed, (name, count, foggy) in enumerate(_SETS)
    )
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
