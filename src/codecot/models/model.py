"""A model as the rest of the program sees it. A request passes the store, then the budget, and then the provider."""

import asyncio
import contextlib
import functools
import pickle
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import dspy
from dspy import lm15
from dspy.clients.call_result import CallResult, combine
from dspy.clients.execution import finalize, prepare
from dspy.utils.callback import with_callbacks

from codecot.errors import InputError
from codecot.exchange import Cost, Exchange, Message
from codecot.models.budget import Budget, Price, batch_size, priced, send_within
from codecot.models.provider import Provider
from codecot.models.quirks import PLAIN_OPTIONS
from codecot.models.request import Cancelled, MissingReply, Reply, Request, Sampling, Source, split_address
from codecot.models.revisions import RevisionWatch, require_one_version
from codecot.models.store import Replay, ReplyStore, read_export

Guess = Callable[["Model", Request], Reply]
Hook = Callable[[str, Callable[[], Exchange]], Exchange]

_ROLLOUT_STRIDE = 104_729  # keeps the samples of a DSPy optimizer's later rounds apart from ours


@dataclass(frozen=True)
class Endpoint:
    """What all views of one model share. `source` has the plain identity, before any revision."""

    source: Source
    provider: Provider | None = None
    store: ReplyStore | Replay | None = None
    price: Price | None = None
    watch: RevisionWatch | None = None
    is_storable: bool = True  # in the store of a command that it joins
    versions: set[str] = field(default_factory=set)  # those that its replies have named


@dataclass
class Connection:
    """What all models of one `connect` share. `reconnect` makes them again in another process."""

    candidates: list[Endpoint]
    strong: Endpoint | None = None
    budget: Budget | None = None
    reconnect: Callable[[], "Model"] | None = None
    keeps_replies: bool = True
    used_keys: set[str] | None = None  # since `start_from`
    last_stored: int = 0  # the store's position then


@dataclass(frozen=True)
class CallContext:
    """What the blocks of calls.py have set. `model` is the outermost's, and `records` has a list for each."""

    model: "Model | None" = None
    purpose: str = "other"
    sample: int = 0
    temperature: float | None = None
    upcoming: tuple[int, ...] = ()
    max_tokens: int | None = None
    records: tuple[list[Exchange], ...] = ()
    failures: dict[str, Exception] = field(default_factory=dict)


def current_asking() -> CallContext:
    return dspy.settings.get("codecot_asking") or CallContext()


class Model(dspy.BaseLM):
    """Made by `codecot.connect`. It is a DSPy language model too, so `dspy.configure(lm=model)` takes it.

    A view, such as `offline()`, is a cheap copy that asks in another way. It holds for the model's peers too.
    """

    kwargs: dict[str, Any]
    tells_dspy = True  # False where a plain `dspy.LM` answers, which does its own callbacks, usage and history

    def __init__(self, connection: Connection) -> None:
        self._connection, self._endpoint = connection, connection.candidates[0]
        super().__init__(self.name, cache=False, num_retries=0)
        self._budgets = [connection.budget] if connection.budget else []  # the first is the command's
        self._is_offline = self._is_public = False
        self._guess: Guess | None = None
        self._hooks: tuple[Hook, ...] = ()
        self._stops: tuple[Callable[[], bool], ...] = ()
        self._turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()

    @property
    def source(self) -> Source:
        """Who answers. On first use, a user's own server is asked which weights it has."""
        watch = self._endpoint.watch
        return watch.source() if watch else self._endpoint.source

    @property
    def name(self) -> str:
        return self._endpoint.source.name

    @property
    def label(self) -> str:
        """The name without its address, unless a peer on another server has the same."""
        bare = split_address(self.name)[0]
        is_shared = sum(split_address(each.source.name)[0] == bare for each in self._endpoints()) > 1
        return self.name if is_shared else bare

    @property
    def sampling(self) -> Sampling:
        return self._endpoint.source.sampling

    @property
    def price(self) -> Price | None:
        return self._endpoint.price

    @property
    def is_local(self) -> bool:
        return self._endpoint.source.is_local

    @property
    def is_replay(self) -> bool:
        return isinstance(self._endpoint.store, Replay)

    @property
    def default_workers(self) -> int:
        """The local engine gives all its cores to one request, and loses its prompt cache when several interleave."""
        return 1 if self.is_local and not self.is_replay else 8

    @property
    def spent(self) -> Cost:
        """What this command's fresh requests were billed, on all its models and in forked processes too."""
        return self._budgets[0].spent(self.price) if self._budgets else priced(Cost(), self.price)

    def check(self) -> None:
        """Starts the local engine or checks the server. Left uncalled, the first fresh request does it."""
        if self._endpoint.provider:
            self._endpoint.provider.check()

    def context_tokens(self) -> int | None:
        """Returns how many tokens a request and its reply may have together, where that is known."""
        self.check()
        return self._endpoint.provider.context_tokens() if self._endpoint.provider else None

    def confirm(self, *, always: bool = False) -> None:
        """Raises `ModelChanged` if a peer's server has other weights now. Call it when a result is complete."""
        for endpoint in self._endpoints():
            if endpoint.watch and not self._is_offline:
                endpoint.watch.confirm(always=always)

    def continue_from(self, exchanges: Iterable[Exchange]) -> None:
        """Takes note of a result's earlier exchanges, so that no other version of their models is added to it."""
        versions = {(each.model, each.model_version) for each in exchanges}
        for endpoint in self._endpoints():
            endpoint.versions.update(version for name, version in versions if name == endpoint.source.name)

    def reconnected(self) -> "Model":
        """Connects again on the same budget. After `ModelChanged`, this takes the weights that answer now."""
        return pickle.loads(pickle.dumps(self))  # type: ignore[no-any-return]

    # The other models of the command

    @property
    def strong(self) -> Self | None:
        """The model of --strong-model."""
        return self._peer(self._connection.strong) if self._connection.strong else None

    @property
    def candidates(self) -> list[Self]:
        """The models of --model, in the user's order."""
        return [self._peer(each) for each in self._connection.candidates]

    @property
    def peers(self) -> list[Self]:
        """Every model that the user named, this one first and the strong one included."""
        return [self._peer(each) for each in self._endpoints()]

    def named(self, name: str) -> Self:
        """Finds the peer that `name` means, wherever it is served now."""
        endpoints, bare = self._endpoints(), split_address(name)[0]
        matches = (
            [each for each in endpoints if each.source.name == name]
            or [each for each in endpoints if each.source.is_called(bare)]
            or [each for each in endpoints if _last_part(each.source.name) == _last_part(name)]
        )
        if len(matches) == 1:
            return self._peer(matches[0])
        if matches:
            raise InputError(f"{name} may mean {' or '.join(each.source.name for each in matches)}. Write one.")
        raise InputError(
            f"The recipe needs the model {name}, and has only {', '.join(each.label for each in self.peers)}. "
            f"Add --model {name} (or {name}@URL), or list it in CODECOT_MODELS or codecot.connect([...])."
        )

    def _endpoints(self) -> list[Endpoint]:
        found: dict[str, Endpoint] = {}
        for each in filter(None, [self._endpoint, *self._connection.candidates, self._connection.strong]):
            found.setdefault(each.source.identity, each)
        return list(found.values())

    def _peer(self, endpoint: Endpoint) -> Self:
        if endpoint is self._endpoint:
            return self
        view: Self = self.copy(model=endpoint.source.name)
        view._endpoint = endpoint
        return view

    # Views

    def offline(self, guess: Guess | None = None) -> Self:
        """Answers from the store alone. `guess` makes up a missing reply, and without it that is a `MissingReply`."""
        return self._view(_is_offline=True, _guess=guess)

    def at_most(self, requests: int) -> Self:
        """Has no more than so many requests in flight."""
        return self._view(_turn=threading.Semaphore(requests))

    def through(self, hook: Hook) -> Self:
        """Passes every request to `hook(key, ask)`, which may call `ask()` for the exchange."""
        return self._view(_hooks=(*self._hooks, hook))

    def until(self, is_over: Callable[[], bool]) -> Self:
        """Raises `Cancelled` in the place of any request or retry, once `is_over()` is true."""
        return self._view(_stops=(*self._stops, is_over))

    def public(self) -> Self:
        """Marks its replies as free of the user's code. `store export` leaves all others out, unless told otherwise."""
        return self._view(_is_public=True)

    def beside(self, other: "Model") -> Self:
        """Makes `other` a part of this model's command: on its budget, store or export, and through its view."""
        if other is self:
            return self
        store, theirs = self._endpoint.store, other._endpoint
        is_apart = other._connection is not self._connection and not other.is_replay
        has_chosen_store = isinstance(theirs.store, ReplyStore) and not theirs.store.is_default
        if is_apart and (self.is_replay or not self._connection.keeps_replies):
            theirs = replace(theirs, store=store, watch=None)
        elif is_apart and store and theirs.is_storable and not has_chosen_store:
            theirs = replace(theirs, store=store)
            if theirs.watch:
                theirs.watch.budget = self._budgets[0]
        jobs = {budget.job for budget in self._budgets}
        return self._view(
            _endpoint=theirs,
            _budgets=self._budgets + [budget for budget in other._budgets if budget.job not in jobs],
            _is_offline=self._is_offline or other._is_offline,
            _stops=(*self._stops, *other._stops),
            **{name: getattr(other, name) for name in ("model", "kwargs", "tells_dspy")},
        )

    def _view(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, **changes)
        return view

    __copy__ = _view

    # A request's way

    def ask(self, request: Request, purpose: str) -> Exchange:
        """Answers `request` from the store, or else from the model."""
        key = request.key(self.source.identity)
        ask = functools.partial(self._exchange, key, request, purpose)
        for hook in self._hooks:
            ask = functools.partial(hook, key, ask)
        failures = current_asking().failures
        try:
            exchange = ask()
        except Exception as error:
            failures[key] = error
            raise
        failures.pop(key, None)
        return exchange

    def _exchange(self, key: str, request: Request, purpose: str) -> Exchange:
        self._stop_if_cancelled()
        reply = self._reply(key, request)
        if self._connection.used_keys is not None and not self._guess:
            self._connection.used_keys.add(key)
        return Exchange(
            purpose=purpose,
            key=key,
            messages=request.messages,
            temperature=request.temperature,
            sample=request.sample,
            reply=reply.text,
            cut_off=reply.cut_off,
            cost=priced(reply.cost, self.price),
            model=self.name,
            model_version=reply.model_version,
            filtered=reply.filtered,
        )

    def _reply(self, key: str, request: Request) -> Reply:
        store, watch, versions = self._endpoint.store, self._endpoint.watch, self._endpoint.versions
        if watch and not self._is_offline:
            watch.require_unchanged()
        if store and (reply := store.get(key, request)):
            if isinstance(store, ReplyStore) and not self._is_offline:
                require_one_version(self.source, versions, reply.model_version)
                if self._is_public and not reply.is_public:
                    store.mark_public(key)
            return reply
        if self._guess:
            return self._guess(self, request)
        if self._is_offline:
            raise MissingReply(f"The store has no reply of {self.name} to this request.")
        if not isinstance(store, ReplyStore):
            return self._fetch(request)[0]
        with store.claim(key):
            if reply := store.get(key, request):  # another thread or process has asked meanwhile
                return reply
            source = self.source
            replies = self._fetch(request, lambda n: bool(store.get(request.later(n).key(source.identity), request)))
            with watch.guard(replies[0].model_version) if watch else contextlib.nullcontext():
                require_one_version(source, versions, replies[0].model_version)
                for offset, reply in enumerate(replies):
                    store.put(source, request.later(offset), reply.model_copy(update={"is_public": self._is_public}))
                return store.get(key, request) or replies[0]  # another process's stands if that came first

    def _fetch(self, request: Request, is_stored: Callable[[int], bool] | None = None) -> list[Reply]:
        """Gets the reply from the provider. Where there is a store, the next samples may come with it."""
        provider, stop = self._endpoint.provider, self._stop_if_cancelled
        assert provider
        count = batch_size(provider, self.price, request, is_stored) if is_stored else 1
        with self._turn:
            return send_within(self._budgets, provider, self.price, request, count, before_sending=stop)

    def _stop_if_cancelled(self) -> None:
        if any(is_over() for is_over in self._stops):
            raise Cancelled("The request was cancelled.")

    # Starting from recorded replies

    def start_from(self, export: Path) -> int:
        """Adds to the store the replies in `export` that are of a peer's weights, and returns their number."""
        store, identities = self._endpoint.store, {each.source.identity for each in self.peers}
        if not isinstance(store, ReplyStore):
            return 0
        ours = [entry for entry in read_export(export) if entry.source.identity in identities]
        store.add(ours)
        self._connection.last_stored = store.position()
        self._connection.used_keys = set()
        return len(ours)

    def replies_used(self) -> tuple[int, int]:
        """Counts the distinct replies since `start_from`: those that were stored already, and the fresh ones."""
        store, keys = self._endpoint.store, self._connection.used_keys
        if not (keys and isinstance(store, ReplyStore)):
            return 0, 0
        fresh = sum(store.position(key) > self._connection.last_stored for key in keys)
        return len(keys) - fresh, fresh

    # The side that DSPy calls. Behind one of its engines, DSPy would wrap our errors and drop the `rollout_id`.

    def __call__(self, prompt: lm15.Request | str | None = None, **options: Any) -> Any:
        call = Model._call if self.tells_dspy else Model._call.__wrapped__
        return call(self, prompt, **options)

    async def acall(self, prompt: lm15.Request | str | None = None, **options: Any) -> Any:
        return await asyncio.to_thread(self, prompt, **options)

    @with_callbacks  # type: ignore[untyped-decorator]
    def _call(self, prompt: Any = None, *, cache: bool | None = None, rollout_id: Any = None, **options: Any) -> Any:
        block = current_asking()
        model = block.model.beside(self) if block.model else self
        call = prepare(self, prompt, options, cache=False, rollout_id=rollout_id)
        results = []
        for index in range(call.n):
            rollout = call.rollout_id if call.n == 1 else (call.rollout_id, index)
            exchange = model.ask(_request(self, call.request, rollout, block), block.purpose)
            for record in block.records:
                record.append(exchange)
            results.append(_result(exchange))
        result = results[0] if call.n == 1 else combine(results, model_type=self.model_type)
        if self.tells_dspy:
            return finalize(self, call, result)
        return result.responses[0] if call.prompt is None else result.outputs

    def update_history(self, entry: dict[str, Any]) -> None:
        if self._connection.keeps_replies:
            super().update_history(entry)

    def dump_state(self) -> dict[str, Any]:
        """A saved program names no model: whoever loads it chooses one."""
        return {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # optimizers copy programs, and the copies must share one store and one budget

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the settings, and no key or connection."""
        job = self._budgets[0].job if self._budgets else None
        return self._connection.reconnect, (), {"job": job, "kwargs": self.kwargs, "source": self._endpoint.source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.kwargs = state.get("kwargs", self.kwargs)
        if self._budgets and state.get("job"):
            self._budgets[0].job = state["job"]
        same = (each for each in self._endpoints() if each.source == state.get("source"))
        self._endpoint = next(same, self._endpoint)
        self.model = self.name


def placeholder_model(names: Sequence[str] = ()) -> Model:
    """Makes a model that answers nothing, with a strong one and peers of these `names`, for a program to look at."""
    strong, *others = (Source(name=name, identity=name, sampling=Sampling()) for name in ("strong", "none", *names))
    return Model(Connection([Endpoint(source) for source in others], Endpoint(strong))).offline()


def _last_part(name: str) -> str:
    return split_address(name)[0].rpartition("/")[2]


def _request(model: Model, asked: lm15.Request, rollout_id: Any, block: CallContext) -> Request:
    """Turns DSPy's request into ours."""
    if asked.tools or not all(isinstance(part, lm15.TextPart) for turn in asked.messages for part in turn.parts):
        raise InputError(f"codecot sends {asked.model} text alone, and a predictor gave it media or native tools.")
    system = [Message(role="system", content=asked.system)] if asked.system else []
    config, sampling = asked.config, model.sampling
    if not isinstance(rollout_id, int | None):  # DSPy tells the candidates of `n=` apart by tuples
        rollout_id = zlib.crc32(repr(rollout_id).encode())
    sample = block.sample + _ROLLOUT_STRIDE * (rollout_id or 0)
    temperature = config.temperature
    # A language model that is set to temperature 0 would make all drafts the same.
    if temperature is None or (block.sample and temperature == model.kwargs.get("temperature") == 0):
        drawn_at = sampling.temperature if block.temperature is None else block.temperature
        temperature = drawn_at if sample else 0.0
    sample += config.seed or 0
    usual_limit = sampling.max_test_tokens if block.purpose == "tests" else sampling.max_tokens
    effort = config.reasoning.effort if config.reasoning else sampling.reasoning_effort
    options = {name: getattr(config, name) for name in PLAIN_OPTIONS}
    options |= {"stop": list(config.stop) or None, "reasoning_effort": None if effort == "off" else effort}
    return Request(
        messages=system + [Message(role=turn.role, content=turn.text or "") for turn in asked.messages],
        temperature=temperature,
        max_tokens=config.max_tokens or block.max_tokens or usual_limit,
        sample=sample,
        thinking=sampling.thinking and effort != "off",
        json_schema=(config.response_format or {}).get("schema"),
        options={name: value for name, value in options.items() if value is not None} | dict(config.extensions or {}),
        upcoming=tuple(later + sample - block.sample for later in block.upcoming),
        is_limit_usual=not config.max_tokens,
        is_temperature_chosen=bool(sample) and temperature == block.temperature,
    )


def _result(exchange: Exchange) -> CallResult:
    """Turns our exchange into DSPy's response."""
    cost = exchange.cost
    response = lm15.Response(
        id=exchange.key,
        model=exchange.model_version or exchange.model,
        message=lm15.Message.assistant(exchange.reply),
        finish_reason="content_filter" if exchange.filtered else "length" if exchange.cut_off else "stop",
        usage=lm15.Usage(input_tokens=cost.prompt_tokens, output_tokens=cost.completion_tokens),
    )
    result = CallResult.native(response)
    result.cost = cost.dollars
    return result
