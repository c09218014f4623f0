from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UserError
from ..parsing import is_null, read_yaml
from .classes import class_key, find_classes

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
            if new.strip() == "None":
                raise UserError(
                    f"{file} maps {old} to None. Write null to drop it, or none for that name."
                )
            target = None if is_null(new) else new.strip()
            if targets.setdefault(old.strip(), target) != target:
                raise UserError(f"{file} maps {old} twice. Remove one of the lines.")
        return cls(targets)

    def rename(self, names: Sequence[str]) -> list[str | None]:
        """The new name of each class of one set or model, or None if it is dropped."""
        values = list(self.targets.values())
        lines = find_classes(names, list(self.targets))
        news = list(dict.fromkeys(filter(None, values)))
        kept = [
            name
            for name, line, new in zip(names, lines, find_classes(names, news), strict=True)
            if line is None and (new is not None or _OTHERS not in self.targets)
        ]
        # A new name that is like one that stays is that class.
        spelt = {
            new: new if index is None else kept[index]
            for new, index in zip(news, find_classes(news, kept), strict=True)
        }
        stays, others = set(kept), self.targets.get(_OTHERS)
        return [
            name if name in stays else spelt.get((others if line is None else values[line]) or "")
            for name, line in zip(names, lines, strict=True)
        ]

    def of_outputs(self, names: Sequence[str]) -> list[str]:
        """A model's classes. A dropped one is still an output, under a name that no label has."""
        mapped = self.rename(names)
        taken = {class_key(new) for new in (*mapped, *self.targets.values()) if new}
        return [
            new or (f"{old} (dropped)" if class_key(old) in taken else old)
            for old, new in zip(names, mapped, strict=True)
        ]

    def unused(self, names: Iterable[str]) -> list[str]:
        known = {_OTHERS, *map(class_key, names)}
        return sorted(old for old in self.targets if class_key(old) not in known)
