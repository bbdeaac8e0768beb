"""A person at a real Chromium or Firefox, with a mouse and keys.

Playwright drives only its own build of Firefox, so that has Mozilla's driver.
"""

import base64
import json
import re
import subprocess
import time

_SETTLED = "new Promise((go) => setTimeout(() => requestAnimationFrame(() => setTimeout(go))))"
# Firefox scrolls to its caret some frames late, so a click may miss. It is then kept from the page.
_AIM = f"""async (selector) => {{
  const element = document.querySelector(selector);
  const centre = () => {{
    const {{ x, y, width, height }} = element.getBoundingClientRect();
    const point = [Math.round(x + width / 2), Math.round(y + height / 2)];
    return element.contains(document.elementFromPoint(...point)) ? point : null;
  }};
  if (!centre()) {{
    element.scrollIntoView({{ block: "center" }});
    await {_SETTLED};
  }}
  const [point, {{ dataset }}] = [centre(), document.documentElement];
  dataset.hit = "";
  for (const name of point ? ["mousedown", "click"] : []) {{
    addEventListener(name, (event) => {{
      if (name === "mousedown") dataset.hit = element.contains(event.target) ? "yes" : "";
      if (!dataset.hit) event.preventDefault(), event.stopPropagation();
    }}, {{ capture: true, once: true }});
  }}
  return point;
}}"""


class Person:
    """Subclasses have ``js``, ``goto``, ``reload``, ``point``, ``key``, ``resize`` and the like."""

    def open(self, folder, stored=None):
        """The folder's report, in a browser that has only ``stored``."""
        self.resize(1280, 800)
        self.js("() => addEventListener('pagehide', () => document.title && localStorage.clear())")
        self.goto("about:blank")
        self.goto((folder / "report.html").as_uri())
        if stored or self.js("() => localStorage.length"):
            self.become(stored or {})
        return self

    def become(self, stored):
        """Another person's browser. Returns what this one has stored."""
        script = """(stored) => {
          const own = { ...localStorage };
          const swap = () => (localStorage.clear(), Object.assign(localStorage, stored));
          for (const name of ["beforeunload", "pagehide"]) addEventListener(name, swap);
          return own;
        }"""
        own = self.js(script, stored)
        self.reload()
        return own

    def settle(self):
        self.js(f"() => {_SETTLED}")

    def until(self, holds):
        deadline = time.monotonic() + 20
        while not (found := holds()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return found

    def all(self, selector, name="innerText"):
        script = "([css, name]) => [...document.querySelectorAll(css)].map((each) => each[name])"
        return self.js(script, [selector, name])

    def get(self, selector, name="innerText"):
        return self.all(selector, name)[0]

    def box(self, selector):
        script = "(css) => document.querySelector(css).getBoundingClientRect().toJSON()"
        return self.js(script, selector)

    def click(self, selector, count=1):
        def hits():
            if point := self.js(_AIM, selector):
                self.point(*point, count)
            return self.js(f"() => {_SETTLED}.then(() => document.documentElement.dataset.hit)")

        self.until(hits)

    def press(self, *keys):
        for key in keys:
            self.key(key)
            self.settle()

    def type(self, selector, text):
        self.click(selector)
        self.js("() => document.activeElement.select()")
        self.write(str(text)) if text != "" else self.key("Backspace")
        self.settle()

    def enter(self, selector, text):
        self.type(selector, text)
        self.press("Enter")

    def is_asked(self):
        return self.get("#question", "open")

    def answer(self, text):
        place = self.all("#question button").index(text)
        self.click(f"#question button:nth-child({place + 1})")

    def leave(self, way):
        """The topmost dialog, with no answer."""
        before = len(self.all("dialog[open]"))
        assert before
        if way == "Escape":
            self.key("Escape")
        elif way == "Back":
            self.js("() => history.back()")
        else:
            self.point(2, 2, 1)
        self.until(lambda: len(self.all("dialog[open]")) < before)
        self.settle()

    def export(self):
        """The file that the browser has saved."""
        return self.download(lambda: self.click("#export"))

    def take(self, path):
        """Import a file, up to any question."""
        self.js("() => (document.querySelector('#message').textContent = '')")
        self.upload(path)
        self.until(lambda: self.is_asked() or self.get("#message"))


class Chromium(Person):
    def __init__(self, browser, downloads):
        self._context, self._downloads = browser.new_context(offline=True), downloads
        self._page, self._errors = self._context.new_page(), []
        self._page.on("pageerror", lambda error: self._errors.append(error))
        self._page.on("console", lambda message: self._errors.append(message.text))
        self.js, self.goto, self.reload = self._page.evaluate, self._page.goto, self._page.reload
        self.key, self.write = self._page.keyboard.press, self._page.keyboard.type
        self.close = self._context.close

    def errors(self):
        found, self._errors[:] = self._errors[:], []
        return found

    def point(self, x, y, count):
        self._page.mouse.click(x, y, click_count=count)

    def resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def upload(self, path):
        self._page.locator("#file").set_input_files(path)

    def download(self, act):
        with self._page.expect_download() as found:
            act()
        found.value.save_as(
            path := self._downloads / f"{time.time_ns()}" / found.value.suggested_filename
        )
        return path

    def pdf(self):
        return self._page.pdf(
            format="A4", margin=dict.fromkeys(("top", "bottom", "left", "right"), "1cm")
        )

    def screenshot(self):
        return self._page.screenshot()


class Firefox(Person):
    """Offline, and on a port that it chooses."""

    def __init__(self, marionette, folder):
        self._marionette, self._downloads = marionette, folder / "downloads"
        (profile := folder / "profile").mkdir()
        self._downloads.mkdir()
        preferences = {"marionette.port": 0, "network.dns.disabled": True}
        preferences |= {
            "browser.download.folderList": 2,
            "browser.download.dir": str(self._downloads),
        }
        preferences |= {"browser.download.alwaysOpenPanel": False}
        lines = (
            f"user_pref({json.dumps(key)}, {json.dumps(v)});" for key, v in preferences.items()
        )
        (profile / "user.js").write_text("\n".join(lines))
        flags = ["--headless", "--marionette", "--remote-allow-system-access", "--profile", profile]
        self._process = subprocess.Popen(["firefox-esr", *flags], stdout=subprocess.DEVNULL)
        try:
            file = profile / "MarionetteActivePort"
            port = marionette.Wait(None, 90).until(lambda _: file.exists() and file.read_text())
            self._client = marionette.marionette.Marionette(port=int(port))
            self._client.start_session({"strictFileInteractability": False})
            self._client.set_window_rect(width=1400, height=1050)
        except BaseException:
            self.close()
            raise
        self.goto, self.reload = self._client.navigate, self._client.refresh

    def close(self):
        self._process.terminate()
        self._process.wait()

    def js(self, function, argument=None):
        return self._client.execute_script(
            f"return ({function})(arguments[0])", [argument], sandbox=None
        )

    def _in_chrome(self, script):
        with self._client.using_context("chrome"):
            return self._client.execute_script(script)

    def errors(self):
        return self._in_chrome(
            """const all = Services.console.getMessageArray();
            Services.console.reset();
            return all.filter((each) => each.sourceName?.startsWith("file:")).map(String)"""
        )

    def point(self, x, y, count):
        mouse = self._client.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, duration=0).pointer_move(x, y, duration=0)  # Else a double click.
        for _ in range(count):
            mouse.pointer_down().pointer_up().pause(40 * (count > 1))
        mouse.perform()

    def key(self, chord):
        names = vars(self._marionette.keys.Keys)
        keys = [
            names.get(re.sub("^(ARROW|BACK)", r"\1_", each.upper()), each)
            for each in chord.split("+")
        ]
        board = self._client.actions.sequence("key", "keyboard")
        for each in keys:
            board.key_down(each)
        for each in reversed(keys):
            board.key_up(each)
        board.perform()

    def write(self, text):
        self._client.actions.sequence("key", "keyboard").send_keys(text).perform()

    def resize(self, width, height):
        """The page within the window, which cannot be as narrow as a phone."""
        size = "".join(f"{n}-width: {width}px; {n}-height: {height}px;" for n in ("min", "max"))
        self._in_chrome(f"gBrowser.selectedBrowser.style.cssText = '{size}'")
        self.until(lambda: self.js("() => innerWidth") == width)

    def upload(self, path):
        self._client.find_element("id", "file").send_keys(str(path))

    def download(self, act):
        act()
        (path,) = self.until(
            lambda: [p for p in self._downloads.glob("*.json") if p.read_text().endswith("\n")]
        )
        (kept := self._downloads.with_name(str(time.time_ns()))).mkdir()
        return path.rename(kept / path.name)

    def pdf(self):
        paper = {"page": {"width": 21, "height": 29.7}, "background": True, "shrinkToFit": False}
        return base64.b64decode(self._client._send_message("WebDriver:Print", paper, key="value"))

    def screenshot(self):
        return self._client.screenshot(format="binary", full=False)
