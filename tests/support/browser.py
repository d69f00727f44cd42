"""A real dashboard process, and a Chromium that visits it."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from recallboard_dashboard.pages.app import FAULT

CHROMIUM_MISSING = "No Chromium on PATH. Install it, or set RECALLBOARD_CHROMIUM to its program."
PATIENCE_MS = int(os.environ.get("RECALLBOARD_TEST_PATIENCE_MS", 60_000))

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_FLAGS = [
    # An emulated graphics card would double the browser's work.
    "--disable-gpu",
    "--disable-gpu-compositing",
    "--disable-software-rasterizer",
    # No name resolves, so nothing can leave the machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_SETTLED = """() => {
  const app = document.querySelector('[data-testid="stApp"]');
  const busy = '[data-stale="true"], [data-testid="stSkeleton"], [data-testid="stAppSkeleton"]';
  return app?.dataset.testScriptState === "notRunning"
    && window.recallboard?.drawn === location.href
    && !document.querySelector(busy)
    && [...document.querySelectorAll('[data-testid="stPlotlyChart"]')]
      .every((chart) => chart.querySelector(".main-svg"));
}"""

_SHOWS = r"""(text) => document.querySelector('[data-testid="stMain"]')
  ?.textContent.replace(/\s+/g, " ").includes(text)"""

_FAULTY = """(fault) => Boolean(document.querySelector('[data-testid="stException"]'))
  || document.body.textContent.includes(fault)"""

_CLICK_LINK = """(address) => {
  const link = document.body.appendChild(document.createElement("a"));
  link.className = "rb-link";
  link.setAttribute("href", address);
  link.click();
  link.remove();
}"""


_FLAWS = r"""() => {
  const main = document.querySelector('[data-testid="stMain"]');
  const flaws = main.innerText.match(/\b(None(?! was)|NaN|nan|null|undefined)\b/g) ?? [];
  for (const box of [main, ...main.querySelectorAll(".rb-table, .rb-card, .rb-tabs")]) {
    if (box.scrollWidth > box.clientWidth + 1) flaws.push(`too wide: ${box.innerText}`);
  }
  if (main.querySelector("h1")?.clientWidth < 250) flaws.push("the title is squeezed");
  for (const chart of main.querySelectorAll('[data-testid="stPlotlyChart"]')) {
    const frame = chart.getBoundingClientRect();
    for (const label of chart.querySelectorAll("text")) {
      const box = label.getBoundingClientRect();
      const beyond = Math.max(
        frame.left - box.left, box.right - frame.right,
        frame.top - box.top, box.bottom - frame.bottom);
      if (box.width && beyond > 2) flaws.push(`clipped: ${label.textContent}`);
    }
  }
  return flaws;
}"""


def chromium_path():
    names = [os.environ["RECALLBOARD_CHROMIUM"]] if "RECALLBOARD_CHROMIUM" in os.environ else _NAMES
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium(*flags):
    if not chromium_path():
        sys.exit(CHROMIUM_MISSING)
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path(), args=[*_FLAGS, *flags])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def dashboard(store, *flags, **environment):
    """Yields the address. The process has a home of its own, away from the user's settings."""
    command = ["dashboard", "--no-browser", "--store", store, "--port", free_port(), *flags]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        subprocess.Popen(
            [sys.executable, "-m", "recallboard_runner", *map(str, command)],
            cwd=home,
            env=os.environ | {"HOME": home, "RECALLBOARD_OFFLINE": "1"} | environment,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


class Visitor:
    """One browser window. Requests meant for any other host are kept in `strays`."""

    def __init__(self, browser, address, width=1440, height=900, theme="light"):
        self.address = address
        self.strays = []
        self.context = browser.new_context(
            viewport={"width": width, "height": height}, color_scheme=theme, reduced_motion="reduce"
        )
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("request", self._note)
        self.page = self.context.new_page()
        self.main = self.page.get_by_test_id("stMain")
        self.sidebar = self.page.get_by_test_id("stSidebar")

    def _note(self, request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            self.strays.append(request.url)

    def open(self, path=""):
        self.page.goto(path if path.startswith("http") else f"{self.address}/{path}")
        return self.settle()

    def jump(self, path):
        """As a click on a link to `path` would, which is much quicker than loading the app."""
        if not self.page.url.startswith(self.address):
            return self.open(path)
        self.page.evaluate(_CLICK_LINK, f"./{path}")
        return self.settle()

    def back(self):
        self.page.go_back()
        return self.settle()

    def back_from_typing(self):
        """The page first sends what was typed, and draws itself again, before it goes back."""
        before = self.page.url
        self.page.evaluate("history.back()")
        expect(self.page).not_to_have_url(before)
        return self.settle()

    def forward(self):
        self.page.go_forward()
        return self.settle()

    def reload(self):
        self.page.reload()
        return self.settle()

    def leave(self):
        """The next visit has a new session, and finds the app's scripts in the cache."""
        self.page.goto("about:blank")

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def settle(self):
        self.page.wait_for_function(_SETTLED, polling=25)
        assert not self.page.evaluate(_FAULTY, FAULT), self.page.inner_text("body")
        return self

    def flaws(self):
        """Raw missing values, tables wider than the window, and chart labels cut off."""
        return self.page.evaluate(_FLAWS)

    def serious_findings(self):
        """What axe-core finds in our own markup. Streamlit's widgets are not ours to mend."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        found = self.page.evaluate("axe.run('.rb-block', {resultTypes: ['violations']})")
        return [
            f"{each['id']}: {each['nodes'][0]['html'][:200]} {each['nodes'][0]['failureSummary']}"
            for each in found["violations"]
            if each["impact"] in ("serious", "critical")
        ]

    def sees(self, text):
        # `expect` alone would look ever more seldom, and so notice it late.
        with suppress(PlaywrightTimeout):
            self.page.wait_for_function(_SHOWS, arg=text, polling=25, timeout=20_000)
        expect(self.main).to_contain_text(text)
        return self.settle()

    def follow(self, name, then):
        """Click the first link of that name, and wait for the text that it leads to."""
        self.main.get_by_role("link", name=name).first.click()
        return self.sees(then)

    def press(self, name, within=None):
        (within or self.main).get_by_role("button", name=name).first.click()

    def go_to(self, title, then):
        self.page.get_by_role("navigation", name="Pages").get_by_role("link", name=title).click()
        return self.sees(then)

    def choose(self, label, option, within=None):
        box = (within or self.main).get_by_role("combobox", name=label)
        box.click()
        box.fill(option)
        self.page.get_by_role("option", name=option).first.click()
        self.page.keyboard.press("Escape")

    def field(self, label, within=None):
        return (
            (within or self.main).get_by_label(label, exact=True).and_(self.page.locator("input"))
        )

    def type(self, label, text, within=None):
        field = self.field(label, within)
        field.fill(text)
        field.press("Enter")

    def table(self, label):
        return self.main.get_by_role("table", name=label, exact=True)

    def rows(self, label):
        return self.table(label).locator("tbody tr")

    def download(self, name, format_label):
        self.main.locator(f".st-key-export_{name}").get_by_role("button").first.click()
        with self.page.expect_download() as download:
            self.press(format_label, self.page.get_by_test_id("stPopoverBody"))
        self.page.keyboard.press("Escape")
        return Path(download.value.path()).read_bytes()

    def screenshot(self, path, whole=True):
        """Streamlit scrolls inside the window, so the window grows to show a whole page."""
        size = self.page.viewport_size
        if whole:
            needed = self.main.evaluate("(main) => main.scrollHeight")
            self.page.set_viewport_size({**size, "height": needed})
        self.page.wait_for_timeout(500)
        self.page.screenshot(path=path)
        self.page.set_viewport_size(size)

    def close(self):
        self.context.close()
