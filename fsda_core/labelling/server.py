"""
The labelling page's server. It listens on loopback, under a secret path, and answers only requests
from its own page, so that another site in the same browser can neither read nor write.
"""

import io
import json
import secrets
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any
from weakref import WeakSet

from PIL import Image

from ..errors import UserError
from ..files import locked_file
from ..log import logger
from .address import Address
from .labels import LabelStore

_ASSETS = {
    "index.html": "text/html",
    "page.css": "text/css",
    **dict.fromkeys(("page.js", "canvas.js", "saving.js"), "text/javascript"),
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
_MALFORMED = (KeyError, TypeError, ValueError, OverflowError, RecursionError)


def serve_page(store: LabelStore, wanted: int, port: int = 0) -> None:
    """Show the page, which asks for `wanted` images, and save its edits until Done is pressed."""
    with locked_file(store.path), LabellingServer(store, wanted, port) as server:
        url = server.address.url
        logger.info(
            f"Label {wanted} images at this address, then press Done:\n  {url}\n"
            f"Every change is saved to {store.path}."
        )
        if sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()


class LabellingServer(ThreadingHTTPServer):
    """`serve_forever` returns when the person presses Done."""

    # Closing must wait for the requests' threads. One that outlives the command may be the last to
    # hold the store. Python ends it when it frees a tensor of that, which aborts the process.
    daemon_threads = False

    def __init__(self, store: LabelStore, wanted: int, port: int = 0) -> None:
        """Without a `port`, it takes the one that the label file last had."""
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.store, self.wanted = store, wanted
        self._lock, self._connections = threading.Lock(), WeakSet[socket.socket]()
        self._applied: set[str] = set()  # tabs repeat an edit until they hear that it is saved
        self._image_count = len(store.read().images)
        last = Address.last_of(store.path)
        if not self._listens_on(port or last.port):
            if port or not self._listens_on(0):
                self.server_close()
                raise UserError(f"Port {port} is in use or not allowed. Choose another --port.")
            logger.warning(
                f"Port {last.port} is taken, so the address has changed. If an older tab has "
                f"unsaved edits, free that port and repeat this command with --port {last.port}."
            )
        self.address = Address(self.server_port, last.secret)
        self.address.remember(store.path)

    def save(self, edits: dict[str, Any]) -> dict[str, Any]:
        """Apply the edits, which are under unique keys, and return all that the page shows."""
        with self._lock:
            # From the file, which the person may have changed in an editor.
            labels = stored = self.store.read()
            notices = []
            for edit in (edits[key] for key in edits if key not in self._applied):
                try:
                    labels, notice = labels.with_edit(edit)
                except _MALFORMED as error:  # it must not hold up the edits after it
                    notice = f"An edit could not be saved: {error}."
                notices += [notice] if notice else []
            if labels != stored or not self.store.path.exists():
                self.store.write(labels)
            self._applied.update(edits)
            self._image_count = len(labels.images)
        page = {"wanted": self.wanted, "views": self.store.views, "notices": notices}
        return page | asdict(labels)

    def picture(self, route: str) -> bytes | None:
        view, _, index = route.partition("/")
        if view not in self.store.views or index not in map(str, range(self._image_count)):
            return None
        Image.fromarray(self.store.picture(view, int(index))).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def server_close(self) -> None:
        # Browsers open connections in advance, whose threads would wait for a request for ever.
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a tab was closed or reloaded
            super().handle_error(request, client_address)

    def _listens_on(self, port: int) -> bool:
        self.server_address = ("127.0.0.1", port)
        try:
            self.server_bind()
        except (OSError, OverflowError):
            return False
        self.server_activate()
        return True


class _Handler(BaseHTTPRequestHandler):
    server: LabellingServer

    def do_GET(self) -> None:
        if (route := self._route()) is None:
            return
        if (name := route or "index.html") in _ASSETS:
            content = (resources.files(__package__) / "page" / name).read_bytes()
            self._reply(HTTPStatus.OK, content, f"{_ASSETS[name]}; charset=utf-8")
        elif picture := self.server.picture(route):
            self._reply(HTTPStatus.OK, picture, "image/png")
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
            page = self.server.save(dict(json.loads(self.rfile.read(length))["edits"]))
        except _MALFORMED as error:
            return self._reply(HTTPStatus.BAD_REQUEST, str(error).encode())
        except (OSError, UserError) as error:
            return self._reply(HTTPStatus.SERVICE_UNAVAILABLE, str(error).encode(errors="replace"))
        self._reply(HTTPStatus.OK, json.dumps(page).encode(), "application/json")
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
            and secrets.compare_digest(secret.encode(), self.server.address.secret.encode())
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
