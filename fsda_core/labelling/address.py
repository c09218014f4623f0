"""A label file keeps its page's address, so that an open tab finds the next command on it."""

import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Address(NamedTuple):
    port: int
    secret: str

    @classmethod
    def last_of(cls, labels: Path) -> "Address":
        """The address that the label file was last served at, or a new one on any free port."""
        with suppress(OSError, TypeError, ValueError):
            owner, port, secret = json.loads(_beside(labels).read_bytes())
            if owner == str(labels.resolve()):  # a copy of the folder must not get these edits
                return cls(int(port), str(secret))
        return cls(0, secrets.token_urlsafe(24))

    def remember(self, labels: Path) -> None:
        (file := _beside(labels)).unlink(missing_ok=True)
        # Whoever reads the secret can change the labels.
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as private:
            json.dump([str(labels.resolve()), *self], private)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/{self.secret}/"


def _beside(labels: Path) -> Path:
    return (labels := labels.resolve()).with_name(f".{labels.name}.address")
