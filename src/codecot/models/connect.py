"""Turns a user's settings into a `Model`."""

import functools
import logging
import math
import os
from pathlib import Path
from urllib.parse import urlsplit

import dspy
from pydantic import ValidationError

from codecot.errors import InputError
from codecot.models.backend import Backend, is_reasoning_model, public_address
from codecot.models.export import Replay
from codecot.models.model import Model
from codecot.models.prices import Price, listed_price
from codecot.models.request import Sampling, Source
from codecot.models.store import ReplyStore

log = logging.getLogger(__name__)

# A small model that falls into a loop writes until the limit, and on a CPU every token of that is felt.
LOCAL_SAMPLING = Sampling(max_tokens=640, max_test_tokens=256)
_REASONING_SAMPLING = Sampling(max_tokens=16_000, max_test_tokens=16_000)
# What DSPy's users put before a name to say "this kind of server"; the server knows the model without it.
_SERVER_PREFIXES = ("openai", "hosted_vllm", "ollama", "ollama_chat", "lm_studio")


def connect(
    model: str | None = None,
    base_url: str | None = None,
    store: Path | str | None = None,
    replay: Path | str | None = None,
    budget: float | None = None,
    *,
    price: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    thinking: bool | None = None,
) -> Model:
    """The model to ask, behind the reply store. An argument left out is read from its `CODECOT_*` variable.

        model = codecot.connect("openai/gpt-4o-mini", budget=2.0)

    The default is `local`: a key in the environment never selects a paid model. Nothing is sent until a request
    is missing from the store.
    """
    model = model or _variable("MODEL")
    base_url = base_url or _variable("BASE_URL")
    replay = replay or _variable("REPLAY")
    price = price or _variable("PRICE")
    budget = _number("BUDGET") if budget is None else budget
    temperature = _number("TEMPERATURE") if temperature is None else temperature
    limit = _number("MAX_TOKENS") if max_tokens is None else max_tokens

    backend: Backend | Replay
    if replay:
        backend = Replay(Path(replay))
        source = backend.source(model)
    else:
        source, backend = _reach(model, base_url)
    source = _with_sampling(source, temperature=temperature, max_tokens=limit, max_test_tokens=limit, thinking=thinking)
    rates = Price.parse(price) if price else listed_price(source.name)
    settings = {"price": price, "temperature": temperature, "max_tokens": max_tokens, "thinking": thinking}
    return Model(
        source,
        backend,
        store=None if replay else ReplyStore(store),
        price=rates,
        budget=None if replay else _usable_budget(budget, source.name, rates),
        reconnect=functools.partial(connect, source.name, base_url, store, replay, budget, **settings),  # type: ignore[arg-type]
    )


def model_for(lm: dspy.BaseLM) -> Model:
    """`lm` as a `Model`. One that the user configured in DSPy keeps its own cache and retries, and skips the store."""
    if isinstance(lm, Model):
        return lm
    from codecot.models.provider import Provider

    name = str(lm.model)
    limit = lm.kwargs.get("max_tokens") or lm.kwargs.get("max_completion_tokens")
    source = Source(name=name, identity=name, sampling=_hosted_sampling(name))
    return Model(
        _with_sampling(source, max_tokens=limit, max_test_tokens=limit), Provider(lm), price=listed_price(name)
    )


def _reach(name: str | None, base_url: str | None) -> tuple[Source, Backend]:
    # Each way imports its own client, so that a job loads only the one that it uses.
    if name is None and base_url:
        raise InputError("--base-url needs --model (CODECOT_MODEL) too: the name that the server knows the model by.")
    if name is None or name == "local" or name.startswith("local:"):
        from codecot.models.local import resolve_local
        from codecot.models.local_server import LocalServer
        from codecot.models.server import Server

        if base_url:
            log.warning("The local model has a server of its own, so --base-url is not used.")
        weights = resolve_local(name or "local")
        source = Source(name=weights.name, identity=weights.identity, sampling=LOCAL_SAMPLING)
        if engine_url := _variable("ENGINE_URL"):
            _check_address(engine_url, "CODECOT_ENGINE_URL")
            return source, Server("local", engine_url, _key("CODECOT_API_KEY"), "CODECOT_API_KEY")
        return source, LocalServer(weights)

    provider, slash, served_name = name.partition("/")
    if not base_url and (provider == "openai" or not slash):
        base_url = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    if not base_url:
        from codecot.models.provider import Provider

        # DSPy sends a provider's requests elsewhere when one of these is set, and then another model answers.
        elsewhere = os.environ.get(f"{provider.upper()}_API_BASE") or os.environ.get(f"{provider.upper()}_BASE_URL")
        identity = f"{name} at {public_address(elsewhere)}" if elsewhere else name
        return Source(name=name, identity=identity, sampling=_hosted_sampling(name)), Provider.named(name)

    from codecot.models.server import Server

    _check_address(base_url, "--base-url (CODECOT_BASE_URL)")
    served_name = served_name if served_name and provider in _SERVER_PREFIXES else name
    variable = "CODECOT_API_KEY" if _variable("API_KEY") else "OPENAI_API_KEY"
    identity = f"{served_name} at {public_address(base_url)}"
    source = Source(name=name, identity=identity, sampling=_hosted_sampling(name))
    return source, Server(served_name, base_url, _key(variable), variable)


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that no key has. Copy the key again.")
    return key


def _check_address(base_url: str, setting: str) -> None:
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not base_url.isprintable() or " " in base_url:
        raise InputError(f"{setting} is not a web address. It looks like http://localhost:8000/v1")


def _hosted_sampling(name: str) -> Sampling:
    return _REASONING_SAMPLING if is_reasoning_model(name) else Sampling()


def _with_sampling(source: Source, **settings: float | bool | None) -> Source:
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        return source.model_copy(update={"sampling": Sampling.model_validate(source.sampling.model_dump() | given)})
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag} cannot be {problem['input']!r}: {problem['msg']}.") from None


def _usable_budget(budget: float | None, name: str, price: Price | None) -> float | None:
    if budget is not None and (math.isnan(budget) or budget < 0):
        raise InputError(f"--budget cannot be {budget}. Give dollars, such as 2.50.")
    if budget is None or price is not None:
        return budget
    if name.startswith("local:"):
        log.info("The local model is free, so --budget does not bind.")
        return None
    raise InputError(
        f"--budget needs a price, and none is known for {name}. "
        "Give dollars for a million tokens in and out, such as --price 0.15,0.60 (CODECOT_PRICE)."
    )


def _variable(name: str) -> str | None:
    return os.environ.get(f"CODECOT_{name}", "").strip() or None


def _number(name: str) -> float | None:
    text = _variable(name)
    try:
        return None if text is None else float(text)
    except ValueError:
        raise InputError(f"CODECOT_{name} cannot be {text!r}. Give a number.") from None
