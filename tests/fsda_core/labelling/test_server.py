"""The page's server, on a store that has no generator and images of several sizes."""

import http.client
import io
import json
import socket
import threading

import numpy as np
import pytest
from PIL import Image

from fsda_core.errors import UserError
from fsda_core.labelling import Box, LabelledImage, Labels
from fsda_core.labelling.server import LabellingServer
from tests.labelling_helpers import edit_of

CAR, VAN, BUS = Box("car", 1, 1, 9, 9), Box("car", 11, 2, 19, 8), Box("bus", 2, 2, 5, 5)


class Photographs:
    views = ("image",)

    def __init__(self, path):
        self.path = path
        images = [LabelledImage(str(size), size, "draft", [CAR]) for size in ((20, 10), (30, 40))]
        self.labels = Labels(["car"], images)

    def read(self):
        return self.labels

    def write(self, labels):
        self.labels = labels

    def picture(self, view, index):
        return np.zeros((*self.labels.images[index].size[::-1], 3), np.uint8)


@pytest.fixture
def store(tmp_path):
    return Photographs(tmp_path / "labels.json")


@pytest.fixture
def server(store):
    with LabellingServer(store, wanted=2) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def request(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
    connection.request(method, path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status


def test_only_the_pages_own_requests_are_answered(server, store):
    root = f"/{server.address.secret}"
    change = {"edits": {"1": edit_of(server.save({}), 0, status="rejected")}}
    assert server.server_address[0] == "127.0.0.1"
    for method, route, body in (("GET", "image/0", None), ("PUT", "labels", change)):
        path = f"{root}/{route}"
        assert request(server, method, f"/{route}", body) == 403
        assert request(server, method, f"/guess/{route}", body) == 403
        assert request(server, method, path, body, Host="rebound.example") == 403
        assert request(server, method, path, body, Origin="http://other.example") == 403
    for route in ("../labels.json", "image/2", "twin/0"):
        assert request(server, "GET", f"{root}/{route}") == 404
    assert request(server, "PUT", f"{root}/labels", {"edits": 1}) == 400
    assert store.labels.images[0].status == "draft"
    assert request(server, "PUT", f"{root}/labels", change) == 200
    assert store.labels.images[0].status == "rejected"


def test_each_image_has_its_own_size(server, store):
    page, wide = server.save({}), [["car", 1, 1, 99, 99]]
    server.save({str(index): edit_of(page, index, boxes=wide) for index in range(2)})
    assert [image.boxes[0][3:] for image in store.labels.images] == [(20, 10), (30, 40)]
    assert Image.open(io.BytesIO(server.picture("image/1"))).size == (30, 40)


def test_a_tab_that_is_behind_erases_nothing_and_is_told(server, store):
    page = server.save({})
    first = edit_of(page, 0, status="rejected", boxes=[CAR, BUS], classes=["car", "bus"])
    assert not server.save({"a": first, "b": edit_of(page, 1, boxes=[])})["notices"]
    (notice,) = server.save({"c": edit_of(page, 0, status="accepted", boxes=[VAN])})["notices"]
    assert "image 1" in notice and store.labels.classes == ["car", "bus"]
    assert [(i.status, i.boxes) for i in store.labels.images] == [
        ("rejected", [BUS, VAN]),
        ("draft", []),
    ]


def test_an_edit_that_is_sent_again_does_not_undo_a_newer_one(server, store):
    drawn = {"a": edit_of(server.save({}), 0, boxes=[CAR, VAN])}
    server.save({"b": edit_of(server.save(drawn), 0, boxes=[CAR])})
    server.save(drawn)
    assert store.labels.images[0].boxes == [CAR]


def test_a_faulty_edit_is_named_and_does_not_hold_up_the_next(server, store):
    page = server.save({})
    edits = {
        "a": edit_of(page, 0, boxes=[BUS]),
        "b": edit_of(page, 0, status="accepted") | {"image": "another"},
        "c": edit_of(page, 1, status="accepted"),
    }
    unknown_class, unknown_image = server.save(edits)["notices"]
    assert "image 1 has a 'bus'" in unknown_class and "no longer" in unknown_image
    assert [image.status for image in store.labels.images] == ["draft", "accepted"]


def test_an_edit_that_met_a_full_disk_is_saved_when_it_comes_again(server, store, monkeypatch):
    def fail(labels):
        raise OSError("No space left on device")

    path = f"/{server.address.secret}/done"
    change = {"edits": {"a": edit_of(server.save({}), 0, status="accepted")}}
    with monkeypatch.context() as full_disk:
        full_disk.setattr(store, "write", fail)
        assert request(server, "PUT", path, change) == 503
    assert request(server, "PUT", path, change) == 200
    assert store.labels.images[0].status == "accepted"


def test_a_port_that_is_taken_is_named(store, caplog):
    with LabellingServer(store, 2) as first:
        port = first.address.port
    assert store.path.with_name(".labels.json.address").stat().st_mode & 0o077 == 0
    with socket.create_server(("127.0.0.1", port)):
        with pytest.raises(UserError, match=f"Port {port} is in use"):
            LabellingServer(store, 2, port)
        with LabellingServer(store, 2) as second:
            assert second.address.port != port and f"--port {port}" in caplog.text
    with LabellingServer(store, 2, port) as third:
        assert third.address == first.address
