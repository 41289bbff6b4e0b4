"""Headless Chromium, driven over its DevTools pipe: real clicks and keys, and no driver."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess

from tests.support.waiting import eventually

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-extensions",
    "--disable-smooth-scrolling",
    "--lang=en-US",
    # It is to reach nothing but the test's own server.
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
_KEYS = {
    "Backspace": (8, ""),
    "Tab": (9, ""),
    "Enter": (13, "\r"),
    "Escape": (27, ""),
    "ArrowDown": (40, ""),
}


class CommandFailed(Exception):
    """Chromium could not carry out a command. An error in a page's script is not this."""


class Browser:
    """It belongs to no event loop, so tests can share one. `close` it."""

    def __init__(self, profile):
        self._pipe, theirs = socket.socketpair()
        # Chromium reads commands from descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null >/dev/null 2>&1', "sh"]
        with theirs:
            self._process = subprocess.Popen(
                [*shell, CHROMIUM, *_FLAGS, f"--user-data-dir={profile}"],
                stdin=theirs,
                start_new_session=True,
            )
        self._pipe.setblocking(False)
        self._unread = bytearray()
        self._numbers = itertools.count(1)
        self._tabs = {}

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._pipe.close()

    @contextlib.asynccontextmanager
    async def tab(self):
        """It shares no storage with any other."""
        context = await self.send("Target.createBrowserContext", {})
        try:
            target = await self.send("Target.createTarget", {"url": "about:blank", **context})
            session = await self.send("Target.attachToTarget", {"flatten": True, **target})
            tab = self._tabs[session["sessionId"]] = Tab(self, session)
            yield await tab.prepare()
        finally:
            await self.send("Target.disposeBrowserContext", context)

    async def send(self, method, params, **session):
        number = next(self._numbers)
        command = json.dumps({"id": number, "method": method, "params": params, **session})
        await asyncio.get_running_loop().sock_sendall(self._pipe, command.encode() + b"\0")
        while (message := await self._receive()).get("id") != number:
            if tab := self._tabs.get(message.get("sessionId")):
                tab.note(message.get("method"), message.get("params"))
        if "error" in message:
            raise CommandFailed(f"{method}: {message['error']}")
        return message["result"]

    async def _receive(self):
        while (end := self._unread.find(0)) < 0:
            more = await asyncio.get_running_loop().sock_recv(self._pipe, 1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return message


@contextlib.asynccontextmanager
async def open_tab(profile):
    """A tab in a browser of its own."""
    with contextlib.closing(Browser(profile)) as browser:
        async with browser.tab() as tab:
            yield tab


class Tab:
    """`errors` are those of scripts and of the content security policy; `requests` are URLs."""

    def __init__(self, browser, session):
        self.errors = []
        self.requests = []
        self._browser = browser
        self._session = session

    async def prepare(self):
        for domain in ("Runtime", "Log", "Network"):
            await self.send(f"{domain}.enable")
        await self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        await self.resize(1280, 800)
        return self

    async def send(self, method, **params):
        return await self._browser.send(method, params, **self._session)

    def note(self, event, details):
        if event == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        elif event == "Runtime.exceptionThrown" or (
            event == "Log.entryAdded" and details["entry"]["source"] == "security"
        ):
            self.errors.append(details)

    async def js(self, expression):
        answer = await self.send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def until(self, expression):
        async def check():
            with contextlib.suppress(CommandFailed):  # the tab is between two pages
                return await self.js(expression)

        return await eventually(check)

    async def visit(self, url):
        await self.js("window.isOld = true")
        await self.send("Page.navigate", url=url)
        await self.until("!window.isOld && document.readyState === 'complete'")

    async def until_shown(self, selector, text):
        """Gives the element's words, once they include `text`."""
        words = ""

        async def check():
            nonlocal words
            with contextlib.suppress(CommandFailed):
                words = await self.text(selector)
            return text in words and (text or words)

        try:
            await eventually(check)
        except AssertionError:
            raise AssertionError(f"{selector} shows {words!r}, and not {text!r}") from None
        return words

    async def texts(self, selector):
        """The words of each such element that is displayed."""
        every = f"[...document.querySelectorAll({json.dumps(selector)})]"
        found = await self.js(f"{every}.filter(e => e.checkVisibility()).map(e => e.innerText)")
        return [" ".join(text.split()) for text in found]

    async def text(self, selector):
        return next(iter(await self.texts(selector)), "")

    async def click(self, selector):
        x, y = await self.until(
            f"(e => e && (e.scrollIntoView({{block: 'center'}}), e = e.getClientRects()[0]) && "
            f"[e.x + e.width / 2, e.y + e.height / 2])({_first(selector)})"
        )
        for kind in ("mousePressed", "mouseReleased"):
            await self.send(
                "Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1
            )

    async def type(self, text):
        await self.send("Input.insertText", text=text)

    async def fill(self, selector, text):
        await self.click(selector)
        await self.js("document.activeElement.select()")
        await (self.type(text) if text else self.press("Backspace"))

    async def press(self, *keys):
        for key, kind in itertools.product(keys, ("keyDown", "keyUp")):
            code, text = _KEYS[key]
            await self.send(
                "Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text
            )

    async def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        await self.send("Emulation.setDeviceMetricsOverride", **size)

    async def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        await self.send("Emulation.setEmulatedMedia", features=features)

    async def screenshot(self):
        return base64.b64decode((await self.send("Page.captureScreenshot"))["data"])


def _first(selector):
    return f"document.querySelector({json.dumps(selector)})"
