"""Reading data sets, matching their classes by name, and making training batches."""

from .builtin import write_demo_set
from .catalog import load_dataset
from .dataset import Dataset
from .request import Role
from .targets import Domain

__all__ = ["Dataset", "Domain", "Role", "load_dataset", "write_demo_set"]
