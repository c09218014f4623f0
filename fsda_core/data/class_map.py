from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UserError
from ..parsing import read_yaml
from .classes import class_key

_DROP = ("", "null", "~")
_OTHERS = "*"


@dataclass(frozen=True)
class ClassMap:
    """Renames, merges and drops classes. Each name is looked up once, so two can trade places."""

    targets: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, file: str | Path) -> "ClassMap":
        """Lines of `old: new`, or the same as JSON."""
        if not file:
            return cls()
        content = read_yaml(Path(file).expanduser())
        if not (isinstance(content, dict) and all(isinstance(v, str) for v in content.values())):
            raise UserError(
                f"{file} is not a class map. Write lines of `old: new`, or `old: null`."
            )
        targets: dict[str, str | None] = {}
        for old, new in content.items():
            target = None if new.strip() in _DROP else new.strip()
            if targets.setdefault(class_key(old), target) != target:
                raise UserError(f"{file} maps {old} twice. Remove one of the lines.")
        return cls(targets)

    def __call__(self, name: str) -> str | None:
        if class_key(name) in self.targets:
            return self.targets[class_key(name)]
        is_target = class_key(name) in {class_key(new) for new in self.targets.values() if new}
        return name if is_target else self.targets.get(_OTHERS, name)

    def of_outputs(self, names: Sequence[str]) -> list[str]:
        """A model's classes. A dropped one is still an output, under a name that no label has."""
        mapped = list(map(self, names))
        taken = {class_key(new) for new in (*mapped, *self.targets.values()) if new}
        return [
            new or (f"{old} (dropped)" if class_key(old) in taken else old)
            for old, new in zip(names, mapped, strict=True)
        ]

    def unused(self, names: Iterable[str]) -> list[str]:
        return sorted(self.targets.keys() - {_OTHERS, *map(class_key, names)})
