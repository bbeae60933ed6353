"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own, which Debian does not have."""

import contextlib
import itertools
import json
import re
import subprocess

from websockets.sync.client import connect

# It opens local files and nothing else.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "toolkit.telemetry.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
}
_KEYS = {"Enter": "\ue007", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}


class FirefoxPage:
    """The few methods of Playwright's `Page` that the tests of the address use."""

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count(1)
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        script, target = f"JSON.stringify(({expression}) ?? null)", {"context": self._context}
        outcome = self._send("script.evaluate", expression=script, target=target, awaitPromise=False)
        assert outcome["type"] == "success", outcome
        return json.loads(outcome["result"]["value"])

    def press(self, selector, key):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        strokes = [{"type": stroke, "value": _KEYS.get(key, key)} for stroke in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self._send("input.performActions", context=self._context, actions=[keyboard])

    def go_back(self):
        self._send("browsingContext.traverseHistory", context=self._context, delta=-1)

    def go_forward(self):
        self._send("browsingContext.traverseHistory", context=self._context, delta=1)

    def _send(self, method, **parameters):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": parameters}))
        reply = json.loads(self._socket.recv(timeout=120))  # no event is subscribed to, so this is the answer
        assert reply["type"] == "success", reply
        return reply["result"]


@contextlib.contextmanager
def firefox_page(program, profile):
    profile.mkdir()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines), encoding="utf-8")
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0", "about:blank"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=120) as socket:
                yield FirefoxPage(socket)
        finally:
            process.terminate()
