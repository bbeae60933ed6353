"""The local engine as a backend. It starts with the first request that the store cannot answer."""

from codecot.models.local import Engine, LocalModel, start_engine
from codecot.models.request import Reply, Request
from codecot.models.server import Server


class LocalServer:
    def __init__(self, weights: LocalModel) -> None:
        self._weights = weights
        self._servers: dict[Engine, Server] = {}

    def check(self) -> None:
        start_engine(self._weights)  # it returns only once the engine answers

    def send(self, request: Request) -> Reply:
        engine = start_engine(self._weights)  # asked each time, so that a retry replaces one that died
        if engine not in self._servers:
            self._servers[engine] = Server(self._weights.name, engine.base_url, engine.api_key)
        return self._servers[engine].send(request)

    def context_tokens(self) -> int | None:
        return start_engine(self._weights).context_tokens
