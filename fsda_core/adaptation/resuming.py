"""What a resumed run keeps, whatever the defaults or the device have become since it began."""

from pathlib import Path
from typing import Any

from ..config import as_overrides, get_cfg, read_file, with_settings
from ..engine.run_folder import is_run
from ..modeling import detector_type
from .chain import SOURCE, TEACHER

_ARCHITECTURE, _PER_CLASS = "MODEL.META_ARCHITECTURE", "INPUT.TILES.PER_CLASS"


def kept_settings(out: Path, start_is_given: bool) -> list[Any]:
    """`KEY VALUE` pairs to put before the user's: the kind of detector, its scale and teacher."""
    if not is_run(out / SOURCE):
        return []
    source = read_file(out / SOURCE / "config.yaml")
    kept = {_PER_CLASS: source.get(_PER_CLASS, False)}
    if not (start_is_given or source["MODEL.WEIGHTS"]):
        kept |= {key: source[key] for key in (_ARCHITECTURE, "MODEL.BACKBONE.NAME")}
    for folder in filter(is_run, (out / SOURCE, out / TEACHER / SOURCE)):
        saved = read_file(folder / "config.yaml")
        kind = detector_type(with_settings(get_cfg(), {_ARCHITECTURE: saved[_ARCHITECTURE]}))
        kept |= {key: saved[key] for key in kind.DEVICE_KEYS}
    last = read_file(out / "config.yaml") if is_run(out) else {}
    if last.get("DATASETS.UNLABELLED"):
        kept |= {
            k: v for k, v in last.items() if k.startswith("TEACHER.") and k != "TEACHER.MODELS"
        }
    return as_overrides(kept)
