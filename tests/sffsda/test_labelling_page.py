"""`fsda factory label` and its page, in a real browser."""

import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from socketserver import BaseServer

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from sffsda import LabelSet
from tests.helpers import error_of, fsda
from tests.labelling_helpers import edit_of

CAR = ("car", 10, 10, 30, 30)
UNTOUCHED = ("draft", [CAR])


class Command:
    """It runs in a thread, on a file of four drafts."""

    def __init__(self, generator, path, caplog):
        self.path, self.caplog, self.servers = path, caplog, Queue()
        self.arguments = ("factory", "label", generator, "--count", 3, "--out")
        self.thread = ThreadPoolExecutor(1)

    def start(self):
        self.run = self.thread.submit(fsda, *self.arguments, self.path)
        self.server = self.servers.get(timeout=60)
        self.url = re.findall(r"http://\S+", self.caplog.text)[-1]

    def stop(self):
        self.server.shutdown()
        self.run.result(20)

    def saved(self):
        samples = LabelSet.read(self.path).samples
        return [(s.status, [(name, *map(round, box)) for name, *box in s.boxes]) for s in samples]


@pytest.fixture
def command(adapted_file, twin_labels, tmp_path, caplog, monkeypatch):
    labels = LabelSet.read(twin_labels)
    drafts = [replace(s, status="draft", boxes=[CAR]) for s in labels.samples[:4]]
    replace(labels, samples=drafts).write(path := tmp_path / "labels.json")
    command = Command(adapted_file, path, caplog)

    def serve(server):
        command.servers.put(server)
        BaseServer.serve_forever(server, 0.02)

    monkeypatch.setattr(ThreadingHTTPServer, "serve_forever", serve)
    command.start()
    yield command
    command.stop()


@pytest.fixture
def page(command, browser):
    open_page(browser, command.url)
    yield browser
    browser.get("about:blank")


def open_page(browser, url):
    browser.get(url)
    wait_for(browser, "progress", "of 3")
    wait_for_pictures(browser)


def wait_until(browser, condition):
    WebDriverWait(browser, 20, 0.05).until(lambda _: condition())


def wait_for(browser, element, text):
    wait_until(browser, lambda: text in browser.find_element("id", element).text)


def wait_for_pictures(browser):
    script = "return [...document.images].every((image) => image.naturalWidth)"
    wait_until(browser, lambda: browser.execute_script(script))


def drag(browser, start, end, slip=0):
    """Between two points of the image, and then `slip` pixels of the screen further."""
    script = "const m = document.getElementById('canvas').getScreenCTM(); return [m.a, m.e, m.f];"
    scale, left, top = browser.execute_script(script)
    actions = ActionChains(browser, duration=0)
    pointer = actions.w3c_actions.pointer_action
    pointer.move_to_location(left + scale * start[0], top + scale * start[1]).pointer_down()
    pointer.move_to_location(left + scale * end[0] + slip, top + scale * end[1]).pointer_up()
    actions.perform()


def click(browser, point, slip=0):
    drag(browser, point, point, slip)


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def repeat_enter(browser):
    """What the keyboard sends while Enter is held."""
    event = {"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}
    for _ in range(3):
        browser.execute_cdp_cmd("Input.dispatchKeyEvent", event | {"autoRepeat": True})


def saved(command, page):
    wait_for(page, "saving", "Saved")
    return command.saved()


def finish(command, page):
    page.find_element("id", "done").click()
    command.run.result(20)


def test_every_box_is_in_the_file_after_a_reload_halfway(command, page):
    drag(page, (20, 20), (25, 22))  # move the draft
    drag(page, (35, 32), (38, 40))  # and its corner
    press(page, Keys.ESCAPE, "2")
    drag(page, (60, 60), (45, 44))  # a new box, drawn backwards
    press(page, Keys.ENTER, "r")
    wait_for(page, "saving", "Saved")

    open_page(page, command.url)
    wait_for(page, "progress", "1 of 3")  # and it opens at the first draft, the third image
    click(page, (20, 20))
    press(page, Keys.DELETE)
    ActionChains(page).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()
    click(page, (20, 20))
    press(page, "3", Keys.ENTER)
    click(page, (20, 20))
    press(page, Keys.DELETE, "t")
    picture = page.find_element("id", "picture")
    wait_until(page, lambda: picture.get_dom_attribute("href") == "twin/3")
    page.find_element("id", "new-class").send_keys("<b>r1</b>", Keys.ENTER)
    drag(page, (2, 3), (12, 9))
    click(page, (50, 50))  # a stray click draws nothing
    assert not page.find_elements("tag name", "b")
    loaded = page.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert all(url.startswith(command.url) for url in loaded if "favicon" not in url)
    finish(command, page)
    assert command.saved() == [
        ("accepted", [("car", 15, 12, 38, 40), ("person", 45, 44, 60, 60)]),
        ("rejected", [CAR]),
        ("accepted", [("sign", 10, 10, 30, 30)]),
        ("accepted", [("<b>r1</b>", 2, 3, 12, 9)]),
    ]


def test_a_second_command_on_the_file_is_refused_under_any_name(command, tmp_path):
    (link := tmp_path / "link.json").symlink_to(command.path)
    before = command.path.read_bytes()
    assert "Another command is using" in error_of(*command.arguments, link, "--import", "a.json")
    for flags in (["--export", tmp_path / "out"], []):
        assert "Another command is using" in error_of(*command.arguments, command.path, *flags)
    assert command.path.read_bytes() == before


def test_a_change_made_in_an_editor_meanwhile_is_kept(command, page):
    content = json.loads(command.path.read_text())
    content["samples"][3]["status"] = "twin"
    command.path.write_text(json.dumps(content))
    press(page, "r")
    assert saved(command, page) == [("rejected", [CAR]), UNTOUCHED, UNTOUCHED, ("twin", [CAR])]


def test_picking_the_next_class_leaves_the_box_just_edited(command, page):
    drag(page, (20, 20), (22, 20))
    press(page, "2")
    drag(page, (40, 40), (50, 50))
    page.find_elements("css selector", "#classes button")[2].click()
    drag(page, (40, 2), (50, 8))
    click(page, (45, 45))
    press(page, "1", "]")  # the first key is for the clicked box, the second for the next
    drag(page, (2, 40), (8, 50))
    assert [box[0] for box in saved(command, page)[0][1]] == ["car", "car", "sign", "person"]


def test_enter_presses_the_button_that_has_the_focus(command, page):
    page.find_element("id", "reject").send_keys(Keys.ENTER)
    assert saved(command, page) == [("rejected", [CAR]), *[UNTOUCHED] * 3]
    page.find_element("id", "undo").send_keys(Keys.ENTER)
    press(page, Keys.ENTER)  # with nothing left to undo
    for selector in ("#classes button", "nav button:last-child"):
        page.find_element("css selector", selector).send_keys(Keys.ENTER)
        press(page, Keys.ENTER)
    assert saved(command, page) == [UNTOUCHED] * 4


def test_a_slip_changes_nothing_and_no_edit_accepts_a_rejected_image(command, page):
    before = command.path.read_bytes()
    for point in ((20, 20), (30, 30), (50, 50)):  # a box, its corner, the background
        click(page, point, slip=1)
    click(page, (20, 20))
    press(page, "1")  # the class that it has
    assert saved(command, page) and command.path.read_bytes() == before
    press(page, "r", Keys.LEFT)
    click(page, (20, 20))
    press(page, Keys.DELETE)
    drag(page, (40, 40), (50, 50))
    assert saved(command, page)[0] == ("rejected", [("car", 40, 40, 50, 50)])


def test_a_double_click_or_a_held_enter_accepts_one_image(command, page):
    ActionChains(page, duration=0).double_click(page.find_element("id", "accept")).perform()
    repeat_enter(page)  # on the button
    assert saved(command, page) == [("accepted", [CAR]), *[UNTOUCHED] * 3]
    page.find_element("id", "new-class").send_keys("bus", Keys.ENTER)
    repeat_enter(page)  # on the page
    assert saved(command, page) == [("accepted", [CAR]), *[UNTOUCHED] * 3]


def test_an_image_that_has_not_arrived_cannot_be_accepted(command, page):
    command.stop()
    press(page, "t", Keys.ENTER, Keys.RIGHT, "r")  # no twin has been loaded
    command.start()
    assert saved(command, page) == [UNTOUCHED, ("rejected", [CAR]), UNTOUCHED, UNTOUCHED]


@pytest.mark.parametrize("tab_stays", [True, False])
def test_edits_made_while_the_command_is_down_reach_the_next_one(tab_stays, command, page):
    command.stop()
    drag(page, (40, 40), (50, 50))
    press(page, Keys.ENTER, "r")
    wait_for(page, "saving", "Not saved")
    if not tab_stays:
        page.get("about:blank")
    command.start()
    if not tab_stays:
        open_page(page, command.url)
    drawn = ("accepted", [CAR, ("car", 40, 40, 50, 50)])
    assert saved(command, page) == [drawn, ("rejected", [CAR]), UNTOUCHED, UNTOUCHED]


def test_a_browser_whose_storage_fills_up_saves_each_edit_once(command, page):
    command.stop()
    press(page, "r")
    fill = """
        localStorage.filler = "";
        for (let size = 2 ** 23; size; size >>= 1)
          try { localStorage.filler += "x".repeat(size); } catch {}
    """
    page.execute_script(fill)
    press(page, "r")
    command.start()
    assert saved(command, page) == [("rejected", [CAR])] * 2 + [UNTOUCHED] * 2
    assert page.execute_script("delete localStorage.filler; return localStorage.length") == 0


def test_the_warning_stays_in_view(command, page):
    command.stop()
    script = """
        document.getElementById('done').scrollIntoView();
        const warning = document.getElementById('saving'), box = warning.getBoundingClientRect();
        return document.elementFromPoint(box.x + 9, box.y + box.height / 2) === warning;
    """
    page.set_window_size(700, 400)
    try:
        press(page, "r")
        wait_for(page, "saving", "Not saved")
        assert page.execute_script(script)
    finally:
        page.set_window_size(1200, 800)


def test_two_tabs_both_save(command, page):
    older = page.current_window_handle
    page.switch_to.new_window("tab")
    open_page(page, command.url)
    drag(page, (40, 40), (50, 50))
    wait_for(page, "saving", "Saved")
    page.close()
    page.switch_to.window(older)
    drag(page, (2, 40), (8, 50))
    both = [CAR, ("car", 40, 40, 50, 50), ("car", 2, 40, 8, 50)]
    assert saved(command, page)[0] == ("accepted", both)


def test_no_thread_outlives_done(command, page, monkeypatch):
    """One that does frees the generator's tensors while Python exits, which aborts the process."""
    threads = []

    def slow_shutdown(server):
        threads.append(threading.current_thread())
        BaseServer.shutdown(server)
        time.sleep(0.3)

    monkeypatch.setattr(ThreadingHTTPServer, "shutdown", slow_shutdown)
    press(page, *[Keys.ENTER] * 3)
    with socket.create_connection(command.server.server_address):  # browsers keep spare ones
        finish(command, page)
    assert [thread.is_alive() for thread in threads] == [False]


def test_another_site_gets_nothing_even_with_the_address(command, browser):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Elsewhere")

    script = """
        const [url, body, finish] = arguments;
        const image = Object.assign(new Image(), { src: url + "image/0" });
        Promise.allSettled([
          fetch(url + "page.js"), fetch(url + "labels", { method: "PUT", body }), image.decode(),
        ]).then((results) => finish(results.map(({ status }) => status)));
    """
    change = json.dumps({"edits": {"1": edit_of(command.server.save({}), 0, status="rejected")}})
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever).start()
        try:
            browser.get(f"http://127.0.0.1:{other.server_port}/")
            outcomes = browser.execute_async_script(script, command.url, change)
        finally:
            other.shutdown()
    assert outcomes == ["rejected"] * 3
    assert command.saved() == [UNTOUCHED] * 4
