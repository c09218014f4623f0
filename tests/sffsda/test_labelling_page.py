"""The page in a real browser, and its server against requests that are not the page's."""

import http.client
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from sffsda import LabelSet, load_gan
from sffsda.labelling.label_set import DRAFT, Box
from sffsda.labelling.server import LabellingServer


@pytest.fixture
def server(adapted_file, twin_labels, tmp_path):
    labels = LabelSet.read(twin_labels)
    drafts = [
        replace(s, status=DRAFT, boxes=[Box("car", 10, 10, 30, 30)]) for s in labels.samples[:4]
    ]
    labels = replace(labels, samples=drafts)
    labels.write(path := tmp_path / "labels.json")
    with LabellingServer(labels, path, load_gan(adapted_file), wanted=3) as server:
        server.thread = threading.Thread(target=server.serve_forever, args=[0.02])
        server.thread.start()
        yield server
        server.shutdown()


def wait_for(browser, element, text):
    WebDriverWait(browser, 20, 0.05).until(lambda b: text in b.find_element("id", element).text)


def drag(browser, start, end):
    """Between two points of the image."""
    script = "const m = document.getElementById('canvas').getScreenCTM(); return [m.a, m.e, m.f];"
    scale, left, top = browser.execute_script(script)
    actions = ActionChains(browser, duration=0)
    pointer = actions.w3c_actions.pointer_action
    pointer.move_to_location(left + scale * start[0], top + scale * start[1]).pointer_down()
    pointer.move_to_location(left + scale * end[0], top + scale * end[1]).pointer_up()
    actions.perform()


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def saved(server):
    samples = LabelSet.read(server.path).samples
    return [(s.status, [(name, *map(round, box)) for name, *box in s.boxes]) for s in samples]


def test_every_box_is_in_the_file_after_a_reload_halfway(server, browser):
    browser.get(server.url)
    wait_for(browser, "progress", "0 of 3")
    drag(browser, (20, 20), (25, 22))  # move the draft
    drag(browser, (35, 32), (38, 40))  # and its corner
    press(browser, Keys.ESCAPE, "2")
    drag(browser, (60, 60), (45, 44))  # a new box, drawn backwards
    press(browser, Keys.ENTER, "r")
    wait_for(browser, "saving", "Saved")

    browser.refresh()
    wait_for(browser, "progress", "1 of 3")  # and it opens at the first draft, the third image
    drag(browser, (20, 20), (20, 20))  # a click selects
    press(browser, Keys.DELETE)
    ActionChains(browser).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()
    drag(browser, (20, 20), (20, 20))
    press(browser, "3", Keys.ENTER)
    drag(browser, (20, 20), (20, 20))
    press(browser, Keys.DELETE, "t")
    assert browser.find_element("id", "picture").get_dom_attribute("href") == "twin/3"
    browser.find_element("id", "new-class").send_keys("<b>r1</b>", Keys.ENTER)
    drag(browser, (2, 3), (12, 9))
    drag(browser, (50, 50), (50, 50))  # a stray click draws nothing
    assert not browser.find_elements("tag name", "b")
    outside = "return performance.getEntriesByType('resource').map((entry) => entry.name)"
    assert all(
        url.startswith(server.url)
        for url in browser.execute_script(outside)
        if "favicon" not in url
    )
    browser.find_element("id", "done").click()

    server.thread.join(20)
    assert not server.thread.is_alive()
    assert saved(server) == [
        ("accepted", [("car", 15, 12, 38, 40), ("person", 45, 44, 60, 60)]),
        ("rejected", [("car", 10, 10, 30, 30)]),
        ("accepted", [("sign", 10, 10, 30, 30)]),
        ("accepted", [("<b>r1</b>", 2, 3, 12, 9)]),
    ]


def test_an_older_tab_says_that_it_cannot_save(server, browser):
    browser.get(server.url)
    wait_for(browser, "progress", "0 of 3")
    server.open_tab()
    press(browser, "r")
    wait_for(browser, "saving", "Not saved: the labels are open in a newer tab")
    assert saved(server)[0][0] == DRAFT
    browser.execute_script("window.onbeforeunload = null")


def test_another_site_gets_nothing_even_with_the_address(server, browser):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Elsewhere")

    script = """
        const [url, body, finish] = arguments;
        const image = Object.assign(new Image(), { src: url + "image/0" });
        Promise.allSettled([
          fetch(url + "labels"), fetch(url + "labels", { method: "PUT", body }), image.decode(),
        ]).then((results) => finish(results.map(({ status }) => status)));
    """
    before, change = server.path.read_bytes(), json.dumps(rejection(server))
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, args=[0.02]).start()
        try:
            browser.get(f"http://127.0.0.1:{other.server_port}/")
            outcomes = browser.execute_async_script(script, server.url, change)
        finally:
            other.shutdown()
    assert outcomes == ["rejected"] * 3
    assert server.path.read_bytes() == before
    assert server.tab == 1  # nor did it take the person's turn


def rejection(server):
    state = server.open_tab()
    return {
        **state,
        "change": 1,
        "samples": [{**s, "status": "rejected"} for s in state["samples"]],
    }


def request(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
    connection.request(method, path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status


def test_only_the_pages_own_requests_are_answered(server):
    path, change = f"/{server.secret}/labels", rejection(server)
    assert server.server_address[0] == "127.0.0.1"
    for method, body in (("GET", None), ("PUT", change)):
        assert request(server, method, "/labels", body) == 403
        assert request(server, method, "/guess/labels", body) == 403
        assert request(server, method, path, body, Host="rebound.example") == 403
        assert request(server, method, path, body, Origin="http://other.example") == 403
    assert request(server, "GET", f"/{server.secret}/../labels.json") == 404
    assert request(server, "PUT", path, {**change, "samples": change["samples"][1:]}) == 400
    assert saved(server)[0][0] == DRAFT
    assert request(server, "PUT", path, change) == 200
    assert saved(server)[0][0] == "rejected"


def test_a_change_that_arrives_late_does_not_undo_a_newer_one(server):
    old = {**server.open_tab(), "change": 1}
    server.save({**rejection(server), "change": 2})
    server.save({**old, "tab": server.tab})
    assert saved(server)[0][0] == "rejected"
