from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..errors import UserError, some_of
from ..log import logger

_SHOWN_ERRORS = 5


@dataclass
class Problems:
    """What is wrong with a set. Reading goes on after an error, so that all are found at once."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _tallies: dict[str, list[str]] = field(default_factory=dict)

    def tally(self, text: str, place: object) -> None:
        """Count a case of what `text` says, with `{}` for the number. :meth:`sum_up` warns."""
        self._tallies.setdefault(text, []).append(str(place))

    def sum_up(self, origin: object) -> None:
        for text, places in self._tallies.items():
            cases, stop, advice = text.replace("{}", str(len(places)), 1).partition(". ")
            examples = some_of(dict.fromkeys(places), 3)
            self.warnings.append(f"{origin}: {cases} ({examples}){stop}{advice}.")
        self._tallies.clear()

    @contextmanager
    def at(self, place: object = "") -> Iterator[None]:
        """Record what goes wrong in reading one entry. A `UserError` names its own place."""
        try:
            yield
        except (UserError, OSError) as error:
            self.errors.append(str(error))
        except KeyError as error:
            self.errors.append(f"{place}: the field {error} is missing. Add it.")
        except (TypeError, AttributeError):
            self.errors.append(f"{place}: expected an object with named fields, or a list.")
        except (ValueError, OverflowError) as error:
            self.errors.append(f"{place}: {error}. Correct or remove the entry.")

    def report(self) -> None:
        """Raise the errors, if any, or else log the warnings."""
        if more := self.errors[_SHOWN_ERRORS:]:
            last = f"... and {len(more)} more. `fsda data check` lists them all."
            raise UserError("\n".join([*self.errors[:_SHOWN_ERRORS], last]))
        if self.errors:
            raise UserError("\n".join(self.errors))
        for warning in self.warnings:
            logger.warning(warning)
