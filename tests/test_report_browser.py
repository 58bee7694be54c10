"""The report, as a real browser shows it."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from ase.units import kcal, mol

from potflow.results.display import figures
from potflow.results.study import Missing
from test_report import ERRORS, LONG_ID, page_for, run_result, simulated

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = """headless disable-gpu disable-quic no-first-run disable-background-networking
    disable-component-update disable-sync remote-debugging-pipe"""
MARKUP = '<img src=x onerror="console.error(1)"></script>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


class Tab:
    """Speaks the DevTools protocol over a pipe, which needs no package and opens no port."""

    def __init__(self, commands, answers):
        self.commands, self.answers, self.unread = commands, answers, b""
        self.count, self.session, self.events = 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self.count += 1
        command = {"id": self.count, "method": method, "params": params, **self.session}
        os.write(self.commands, json.dumps(command).encode() + b"\0")
        while (message := self._next()).get("id") != self.count:
            pass
        assert "result" in message, message
        return message["result"]

    def _next(self):
        while b"\0" not in self.unread:
            assert select.select([self.answers], [], [], 120)[0], "the browser does not answer"
            self.unread += (read := os.read(self.answers, 1 << 20))
            assert read, "the browser has ended"
        text, _, self.unread = self.unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, width=1200, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._next()

    def ask(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, value="e.innerText"):
        return self.ask(f"[...document.querySelectorAll({selector!r})].map(e => {value})")

    def click(self, selector):
        self.each(selector, "e.scrollIntoView({block: 'center'})")
        box = self.each(selector, "e.getBoundingClientRect().toJSON()")[0]
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, key, code, text=""):
        for kind in ("keyDown", "keyUp"):
            event = {"key": key, "windowsVirtualKeyCode": code, "text": text}
            self.call("Input.dispatchKeyEvent", type=kind, **event)


@contextmanager
def browser(profile):
    flags = FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0) + [f"user-data-dir={profile}"]
    (its_input, commands), (answers, its_output) = os.pipe(), os.pipe()
    # Chromium takes commands on descriptor 3, and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM]
    command = [*shell, *(f"--{flag}" for flag in flags)]
    with subprocess.Popen(command, stdin=its_input, stdout=its_output) as process:
        os.close(its_input)
        os.close(its_output)
        try:
            yield Tab(commands, answers)
        finally:
            process.terminate()
            os.close(commands)
            os.close(answers)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(chromium):
    """Whatever a test does in it must bring no message on the console, and no request."""
    yield chromium
    chromium.ask("0")
    assert not chromium.seen(
        "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"
    )
    urls = [sent["request"]["url"] for sent in chromium.seen("Network.requestWillBeSent")]
    assert [url.rpartition("/")[2] for url in urls if url[:5] != "data:"] == ["report.html"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Sizes and errors that sort otherwise as text, and a run that has no size."""
    folder = tmp_path_factory.mktemp("sweep")
    results = [
        simulated(f"n{size}", seed, error, size, sweep={"train_size": size, "model.name": MARKUP})
        for size, error in [(90, 1.2), (200, 0.3), (1000, 0.02)]
        for seed in range(3)
    ]
    given = run_result(["test"], name="given", labels=ERRORS)
    given.provenance["config"]["runs"]["given"]["training"]["steps"] = 0
    given.history, given.started_from = given.history[:0], MARKUP
    given.breakdown["test"]["config_types"][MARKUP] = {"structures": 1}
    page_for([*results, given], folder, [MARKUP], missing=[Missing("n90", 3, MARKUP + LONG_ID)])
    return folder / "report.html"


def ranked(tab):
    return tab.each("#ranking td:nth-child(2)")


def test_table_sorts_by_value_with_mouse_and_keyboard_and_keeps_blanks_last(tab, sweep):
    tab.open(sweep)
    assert ranked(tab) == ["n1000", "n200", "n90", "given"]
    tab.click("#ranking th:nth-child(4) button")
    assert ranked(tab) == ["n90", "n200", "n1000", "given"]
    tab.press("Enter", 13, "\r")
    assert ranked(tab) == ["n1000", "n200", "n90", "given"]
    for _ in range(2):
        tab.press("Tab", 9)
    for _ in range(2):
        tab.press(" ", 32, " ")
    assert ranked(tab) == ["n90", "n200", "n1000", "given"]
    sorted_by = tab.each("#ranking th[aria-sort]", "[e.innerText.split(/\\s+/), e.ariaSort]")
    assert sorted_by == [[["Forces", "validation", "meV/Å"], "descending"]]


def test_units_switch_in_text_tables_and_axes_and_back(tab, sweep):
    def axes():
        shown = "getComputedStyle(e).display != 'none' ? e.textContent : ''"
        return " ".join(tab.each("svg text", shown))

    tab.open(sweep)
    tab.each("details", "e.open = true")
    before = tab.each("main")[0]
    assert "(meV/Å)" in axes() and "kcal/mol" not in axes() + before
    tab.click("input[value='kcal/mol'] + span")
    after = tab.each("main")[0]
    assert "(kcal/mol/Å)" in axes() and "meV" not in axes() + after
    assert "given\t0\ttest\t1,200\t1.00\t20.2\t2.31\t0.0461" in after
    value, shown = tab.each(".tile data", "[e.value, e.innerText]")[0]
    assert float(shown) == pytest.approx(float(value) / (kcal / mol), rel=5e-3)
    tab.press("ArrowLeft", 37)
    assert tab.each("main")[0] == before


def test_script_rounds_as_the_page_was_written(tab, sweep):
    tab.open(sweep)
    values = [0, 0.99996, 9.996, 99.94, 99.96, 1234567.8, 0.00012345, 1.234e-5, 9.999e-8, 3.21e12]
    assert tab.ask(f"{values}.map(value => figures(value, 3))") == [figures(v) for v in values]


def test_narrow_window_holds_the_page_and_names_stay_text(tab, sweep):
    tab.open(sweep, width=375)
    tab.each("details", "e.open = true")
    assert (
        tab.ask("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    )
    text = tab.each("main")[0]
    assert f"warning: {MARKUP}" in text and not tab.each("img")
    assert "-13.605693\t-0.50000000" in text
    assert "test\t1,200\t6.24\t70.7\t1.00\t8.50" in text
    assert "Si\t1,525\t33.3" in text
    assert "Vacancy\t1,200\t2.00\t17.1\t6.24\n(none)\t3\t–\t–\t–" in text
    assert f"{LONG_ID}\t555" in text


def test_link_opens_its_run_and_a_legend_hides_a_part(tab, sweep):
    tab.open(sweep)
    assert tab.each("#run-1", "e.open") == [False]
    tab.click("#ranking a[href='#run-1']")
    tab.click("#run-1 > .plots:first-of-type input[value='0']")
    layers = tab.each(
        "#run-1 > .plots:first-of-type [data-layer]", "[e.dataset.layer, e.style.display]"
    )
    assert dict(layers) == {"0": "none", "1": "", "2": ""}


def test_printing_unfolds_the_page_and_folds_it_again(tab, sweep):
    tab.open(sweep)
    before = tab.each("details", "e.open")
    tab.ask("onbeforeprint = () => { folded = all('details:not([open])').length }")
    assert tab.call("Page.printToPDF", pageRanges="1")["data"]
    assert tab.ask("folded") == 0 and tab.each("details", "e.open") == before
