"""The local engine as a backend. It starts with the first request that the store cannot answer."""

from functools import cached_property

from codecot.models.local import Engine, LocalModel, start_engine
from codecot.models.request import Reply, Request
from codecot.models.server import Server


class LocalServer:
    def __init__(self, weights: LocalModel) -> None:
        self._weights = weights

    @cached_property
    def _engine(self) -> Engine:
        return start_engine(self._weights)

    @cached_property
    def _server(self) -> Server:
        return Server(self._weights.name, self._engine.base_url, self._engine.api_key)

    def check(self) -> None:
        _ = self._server  # the engine returns only once it answers

    def send(self, request: Request) -> Reply:
        return self._server.send(request)

    def context_tokens(self) -> int | None:
        return self._engine.context_tokens
