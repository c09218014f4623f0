"""Ultralytics' own trainer, as the peer of our training step. It is an optional package."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode

from ..data import Dataset
from ..data.dataset import objects
from ..errors import UserError
from .timing import Timing

_WARM_UP_STEPS, _TIMED_STEPS = 30, 60


class _Timed(Exception):
    """Ends its training."""


def ultralytics_speed(cfg: CfgNode, dataset: Dataset) -> dict[str, Any]:
    """A row of the speed table: YOLOv5nu at `cfg`'s size and batch, with the images in memory."""
    ends: list[float] = []
    threads = torch.get_num_threads()

    def note_end(_: object) -> None:
        ends.append(time.perf_counter())
        if len(ends) > _WARM_UP_STEPS + _TIMED_STEPS:
            raise _Timed

    with tempfile.TemporaryDirectory() as folder:
        # So that it sends, fetches and installs nothing, and leaves the user's settings alone.
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=folder)
        try:
            from ultralytics import YOLO
        except ImportError as error:
            raise UserError("--peer needs Ultralytics: pip install ultralytics") from error
        model = YOLO("yolov5n.yaml")
        model.add_callback("on_train_batch_end", note_end)
        # It would leave a core unused, for itself and for whatever is timed after it.
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
        with suppress(_Timed):
            model.train(
                data=_write_set(dataset, Path(folder)),
                imgsz=cfg.INPUT.MAX_SIZE_TRAIN,
                batch=cfg.SOLVER.IMS_PER_BATCH,
                device=cfg.MODEL.DEVICE,
                project=folder,
                cache="ram",
                **dict.fromkeys(["val", "save", "plots", "verbose", "pretrained"], False),
            )
    # The median of groups of four, as it updates the weights once for every 64 images.
    seconds = (np.diff(ends[_WARM_UP_STEPS::4]) / 4).tolist()
    return {**Timing.of(seconds)._asdict(), "images": cfg.SOLVER.IMS_PER_BATCH, "stages": {}}


def _write_set(dataset: Dataset, folder: Path) -> str:
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for index, record in enumerate(dataset.records):
        file, size = Path(record["file_name"]), np.array([record["width"], record["height"]])
        (folder / "images" / f"{index}{file.suffix}").write_bytes(file.read_bytes())
        rows = []
        for box in objects(record):
            near, far = np.reshape(box["bbox"], (2, 2)) / size
            rows.append([box["category_id"], *(near + far) / 2, *(far - near)])
        np.savetxt(folder / "labels" / f"{index}.txt", rows, "%g")
    content = {"train": "images", "val": "images", "nc": len(dataset.classes)}
    (description := folder / "data.yaml").write_text(yaml.safe_dump(content))
    return str(description)
