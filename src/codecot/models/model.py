"""A model behind the reply store: each request is asked once, priced, and kept within the budget."""

import contextlib
import copy
import datetime
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy import lm15

from codecot.exchange import Cost, Exchange, Message
from codecot.models.backend import Backend, send_patiently
from codecot.models.budget import Budget
from codecot.models.errors import MissingReply, ModelError
from codecot.models.export import Replay
from codecot.models.prices import Price, listed_context, priced
from codecot.models.request import Reply, Request, Sampling, Source
from codecot.models.store import ReplyStore


@dataclass
class _Health:
    """Shared by a model's copies."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    checked: bool = False
    failure: ModelError | None = None


class Model(dspy.BaseLM):
    """Made by `codecot.connect`. It is a DSPy language model too, so `dspy.configure(lm=model)` takes it."""

    def __init__(
        self,
        source: Source,
        backend: Backend | Replay,
        *,
        store: ReplyStore | None = None,
        price: Price | None = None,
        budget: float | None = None,
        reconnect: Callable[[], "Model"] | None = None,
    ) -> None:
        super().__init__(source.name, cache=False, num_retries=0, engine=_ForOtherPrograms(self))
        self.source = source
        self.price = price
        self.job = secrets.token_hex(8)
        self._reconnect = reconnect
        self._backend = backend
        self._store = store
        self._budget = None if budget is None else Budget(budget, lambda: self.spent)
        self._health = _Health()
        self._offline = False
        self._turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def sampling(self) -> Sampling:
        return self.source.sampling

    @property
    def is_local(self) -> bool:
        return self.name.startswith("local:")

    @property
    def is_replay(self) -> bool:
        return isinstance(self._backend, Replay)

    @property
    def spent(self) -> Cost:
        """What the fresh replies have cost, in this process and in those forked from it."""
        return priced(self._store.spent(self.job) if self._store else Cost(), self.price)

    def check(self) -> None:
        """Starts the local engine or checks the endpoint. Left uncalled, the first fresh request does it."""
        health, earlier_failure = self._health, self._health.failure
        with health.lock:
            if health.checked or isinstance(self._backend, Replay):
                return
            if health.failure and health.failure is not earlier_failure:
                raise health.failure  # those who waited fail with the one who asked, not each after a time-out
            try:
                self._backend.check()
            except ModelError as error:
                health.failure = error
                raise
            health.checked = True

    def context_tokens(self) -> int | None:
        if isinstance(self._backend, Replay):
            return None
        self.check()
        return self._backend.context_tokens() or listed_context(self.name)

    def offline(self) -> "Model":
        """A view that answers from the store alone, and raises `MissingReply` where it would have to spend."""
        view = copy.copy(self)
        view._offline = True
        return view

    def at_most(self, requests: int) -> "Model":
        """A view that has no more than so many requests in flight."""
        view = copy.copy(self)
        view._turn = threading.Semaphore(requests)
        return view

    def ask(self, request: Request, purpose: str) -> Exchange:
        key = request.key(self.source.identity)
        reply = self._reply(key, request)
        cost = Cost(
            requests=1,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            seconds=reply.seconds,
        )
        return Exchange(
            purpose=purpose,
            key=key,
            messages=request.messages,
            temperature=request.temperature,
            sample=request.sample,
            reply=reply.text,
            cut_off=reply.cut_off,
            cost=priced(cost, self.price),
        )

    def remember(self, exchange: Exchange) -> None:
        """Lets `dspy.inspect_history` show an exchange."""
        self.update_history(
            {
                "prompt": None,
                "messages": [message.model_dump() for message in exchange.messages],
                "outputs": [exchange.reply],
                "cost": exchange.cost.dollars,
                "model": self.name,
                "timestamp": datetime.datetime.now().isoformat(),
            }
        )

    def _reply(self, key: str, request: Request) -> Reply:
        if isinstance(self._backend, Replay):
            return self._backend.get(key)
        if self._store is None:
            with self._turn:
                return self._backend.send(request)
        # Looking would create the store, and a dry run writes nothing.
        if (not self._offline or self._store.path.exists()) and (reply := self._store.get(key)):
            return reply
        if self._offline:
            raise MissingReply(f"The store has no reply of {self.name} to this request.")
        with self._store.claim(key):
            if reply := self._store.get(key):
                return reply
            with self._budget.allow() if self._budget else contextlib.nullcontext():
                self.check()
                with self._turn:
                    reply = send_patiently(self._backend, request)
                return self._store.put(key, self.source, request, reply, self.job)

    def dump_state(self) -> dict[str, Any]:
        """A saved program names no model: whoever loads it chooses one."""
        return {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return self  # optimizers copy programs, and the copies must share one store and one budget

    def __copy__(self) -> "Model":
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the settings, and no key or connection."""
        return self._reconnect, (), {"job": self.job}


def share_budget(models: Sequence[Model]) -> None:
    """Makes the budget that each was given cover them all together."""
    budgets = [model._budget for model in models if model._budget]
    paid = [model for model in models if model._budget]
    if budgets:
        shared = Budget(budgets[0].dollars, lambda: Cost.total(model.spent for model in paid))
        for model in paid:
            model._budget = shared


class _ForOtherPrograms:
    """Serves DSPy's own adapters, such as an optimizer's that proposes instructions. Text only."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def complete(self, asked: lm15.Request) -> lm15.Response:
        messages = [Message(role="system", content=asked.system)] if asked.system else []
        messages += [Message(role=message.role, content=message.text or "") for message in asked.messages]
        request = Request(
            messages=messages,
            temperature=asked.config.temperature or 0.0,
            max_tokens=asked.config.max_tokens or self._model.sampling.max_tokens,
            sample=asked.config.seed or 0,
            thinking=self._model.sampling.thinking,
        )
        exchange = self._model.ask(request, "other")
        return lm15.Response(
            id=exchange.key,
            model=asked.model,
            message=lm15.Message.assistant(exchange.reply),
            finish_reason="length" if exchange.cut_off else "stop",
            usage=lm15.Usage(input_tokens=exchange.cost.prompt_tokens, output_tokens=exchange.cost.completion_tokens),
        )
