"""The local engine as a backend. It starts with the first request that the store cannot answer."""

from collections.abc import Callable

from codecot.models.backend import Json
from codecot.models.local import Engine, LocalModel, start_engine
from codecot.models.server import Server


class LocalServer:
    """The backend for `weights`. `start` gives their running engine."""

    takes_batches = True

    def __init__(self, weights: LocalModel, start: Callable[[LocalModel], Engine] = start_engine) -> None:
        self.who = weights.name
        self.thinking_switches: Json = {"chat_template_kwargs": {"enable_thinking": False}}
        self._weights, self._start = weights, start
        self._servers: dict[Engine, Server] = {}

    def check(self) -> None:
        self._start(self._weights)  # it returns only once the engine answers

    def post(self, body: Json, seconds: float) -> Json:
        engine = self._start(self._weights)  # asked each time, so that a retry replaces one that died
        if engine not in self._servers:
            self._servers[engine] = Server(self._weights.name, engine.base_url, engine.api_key)
        # Requests queue for the first slot, which has the last prompt. The others are for a batch's further samples.
        return self._servers[engine].post(body | {"id_slot": 0}, seconds) | {"model": None}  # the weights say which

    def context_tokens(self) -> int | None:
        return self._start(self._weights).context_tokens
