"""
The labelling page's server. It listens on loopback, under a secret path, and answers only requests
from its own page, so that another site in the same browser can neither read nor write.
"""

import io
import json
import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from typing import Any

from PIL import Image

from ..stylegan2 import Gan
from .label_set import LabelSet

_ASSETS = {
    "": ("index.html", "text/html; charset=utf-8"),
    "page.js": ("page.js", "text/javascript; charset=utf-8"),
    "page.css": ("page.css", "text/css; charset=utf-8"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MAX_BODY_BYTES = 2**22


class LabellingServer(ThreadingHTTPServer):
    """Saves every change to `path`. `serve_forever` returns when the person presses Done."""

    def __init__(self, labels: LabelSet, path: Path, gan: Gan, wanted: int, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.labels, self.path, self.wanted = labels, path, wanted
        self.versions = {"image": gan, **({"twin": gan.twin} if gan.original else {})}
        self.secret = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"
        self.lock = threading.Lock()
        # Only the tab that loaded last may save, and only changes newer than its last.
        self.tab, self.change = 0, 0

    def open_tab(self) -> dict[str, Any]:
        with self.lock:
            self.tab, self.change = self.tab + 1, 0
            return {
                "tab": self.tab,
                "wanted": self.wanted,
                "size": self.labels.size,
                "hasTwins": "twin" in self.versions,
                "classes": self.labels.classes,
                "samples": [{"status": s.status, "boxes": s.boxes} for s in self.labels.samples],
            }

    def save(self, message: dict[str, Any]) -> bool:
        """Whether the tab may still save."""
        with self.lock:
            if message["tab"] != self.tab:
                return False
            if message["change"] > self.change:
                labels = self.labels.edited(message["classes"], message["samples"])
                labels.write(self.path)
                self.labels, self.change = labels, message["change"]
            return True

    def picture(self, version: str, index: int) -> bytes:
        z = self.labels.z()[index][None]
        (image,) = self.versions[version].render(z, self.labels.truncation)
        Image.fromarray(image).save(content := io.BytesIO(), "PNG")
        return content.getvalue()


class _Handler(BaseHTTPRequestHandler):
    server: LabellingServer

    def do_GET(self) -> None:
        if (route := self._route()) is None:
            return
        version, _, index = route.partition("/")
        if route in _ASSETS:
            name, kind = _ASSETS[route]
            self._reply(
                HTTPStatus.OK, (resources.files(__package__) / "page" / name).read_bytes(), kind
            )
        elif route == "labels":
            self._reply(
                HTTPStatus.OK, json.dumps(self.server.open_tab()).encode(), "application/json"
            )
        elif version in self.server.versions and index in map(
            str, range(len(self.server.labels.samples))
        ):
            self._reply(HTTPStatus.OK, self.server.picture(version, int(index)), "image/png")
        else:
            self._reply(HTTPStatus.NOT_FOUND)

    def do_PUT(self) -> None:
        if (route := self._route()) is None:
            return
        if route not in ("labels", "done"):
            return self._reply(HTTPStatus.NOT_FOUND)
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= _MAX_BODY_BYTES:
                raise ValueError(f"a change must have 1 to {_MAX_BODY_BYTES} bytes")
            saved = self.server.save(json.loads(self.rfile.read(length)))
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            return self._reply(HTTPStatus.BAD_REQUEST, str(error).encode())
        except OSError as error:
            return self._reply(HTTPStatus.INSUFFICIENT_STORAGE, str(error).encode())
        if not saved:
            return self._reply(HTTPStatus.CONFLICT, b"the labels are open in a newer tab")
        self._reply(HTTPStatus.OK)
        if route == "done":
            self.server.shutdown()

    def log_message(self, *arguments: Any) -> None:
        pass

    def _route(self) -> str | None:
        """The path below the secret. Refuses a request that is not from the page itself."""
        host = self.headers.get("Host", "")
        secret, slash, route = self.path.removeprefix("/").partition("/")
        if (
            # Any port, for a tunnel; no other name, which a site could point at this machine.
            host.partition(":")[0] in ("127.0.0.1", "localhost")
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            # A link may lead to the page, but nothing else may be asked for from elsewhere.
            and (not route or self.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none"))
            and secrets.compare_digest(secret.encode(), self.server.secret.encode())
            and slash
        ):
            return route
        self._reply(HTTPStatus.FORBIDDEN, b"Open the whole address that fsda printed.")
        return None

    def _reply(self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
