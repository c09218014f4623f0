from detectron2.utils.file_io import PathManager

from .checks import require, require_choice, require_range
from .defaults import add_core_config, get_cfg
from .machine import complete_config
from .merge import as_overrides, flatten, merge_overrides, merge_values, read_file, with_settings

# iopath 0.1.9's telemetry prints a harmless traceback on the first file access.
PathManager.set_logging(False)

__all__ = [
    "add_core_config",
    "as_overrides",
    "complete_config",
    "flatten",
    "get_cfg",
    "merge_overrides",
    "merge_values",
    "read_file",
    "require",
    "require_choice",
    "require_range",
    "with_settings",
]
