"""Turns a user's settings into a `Model`."""

import functools
import json
import logging
import math
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dspy
from dspy.clients.requests import generation_options
from pydantic import ValidationError

from codecot.errors import InputError
from codecot.models.backend import Backend, is_reasoning_model, public_address
from codecot.models.budget import Account
from codecot.models.endpoint import Endpoint
from codecot.models.export import Replay
from codecot.models.model import Model
from codecot.models.prices import Price, listed_price
from codecot.models.request import Sampling, Source, split_address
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
    strong_model: str | None = None,
    strong_price: str | None = None,
) -> Model:
    """Returns the model to ask, behind the reply store. Nothing is sent until a request is missing from the store.

        model = codecot.connect("openai/gpt-4o-mini", budget=2.0)

    An argument that is left out is read from its variable, such as `CODECOT_BASE_URL`.

    Args:
        model: `local` (the default), `local:FILE_OR_HUB_ID`, a DSPy name, or `NAME@URL`.
        base_url: The address of an OpenAI-compatible server, for the models that name none.
        store: The reply store's folder.
        replay: An export that answers in place of the models.
        budget: The dollars after which no further request is sent.
        price: Dollars for a million tokens in and out, such as `"0.15,0.60"`.
        temperature: That of further drafts and samples.
        max_tokens: The longest reply.
        thinking: False asks a model not to think before it answers.
        strong_model: A second, dearer model on the same store and budget. It becomes `.strong`.
        strong_price: As `price`, for the strong model.
    """
    model = model or _variable("MODEL")
    base_url = base_url or _variable("BASE_URL")
    replay = replay or _variable("REPLAY")
    price = price or _variable("PRICE")
    strong_model = strong_model or _variable("STRONG_MODEL")
    strong_price = strong_price or _variable("STRONG_PRICE")
    budget = _number("BUDGET") if budget is None else budget
    temperature = _number("TEMPERATURE") if temperature is None else temperature
    limit = _number("MAX_TOKENS") if max_tokens is None else max_tokens

    export = Replay(Path(replay)) if replay else None
    replies = None if replay else ReplyStore(store)

    def endpoint(name: str | None, rates: str | None, prefix: str, besides: Source | None = None) -> Endpoint:
        source, backend = (export.source(name, f"{prefix}model", besides), export) if export else _reach(name, base_url)
        source = _with_sampling(
            source, temperature=temperature, max_tokens=limit, max_test_tokens=limit, thinking=thinking
        )
        known = Price.parse(rates, f"{prefix}price") if rates else listed_price(source.name)
        if budget is not None and not (known or export or source.is_local):
            raise InputError(
                f"--budget needs a price, and none is known for {source.name}. "
                f"Give dollars for a million tokens in and out, such as {prefix}price 0.15,0.60."
            )
        return Endpoint(source, backend, replies, known)

    if budget is not None and (math.isnan(budget) or budget < 0):
        raise InputError(f"--budget cannot be {budget}. Give dollars, such as 2.50.")
    strong = endpoint(strong_model, strong_price, "--strong-") if strong_model else None
    first = endpoint(model, price, "--", strong.source if strong else None)
    if budget is not None and not (export or first.price or (strong and strong.price)):
        log.info("The local model is free, so --budget does not bind.")
    settings: dict[str, Any] = {
        "price": price,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "thinking": thinking,
        "strong_model": strong_model,
        "strong_price": strong_price,
    }
    name = first.source.name if first.source.is_local else model
    reconnect = functools.partial(connect, name, base_url, store, replay, budget, **settings)
    return Model.at(first, Account(replies, budget) if replies else None, strong, reconnect)


def model_for(lm: dspy.BaseLM) -> Model:
    """`lm` as a `Model`. A plain `dspy.LM` keeps its own settings, cache, retries and callbacks."""
    if isinstance(lm, Model):
        return lm
    from codecot.models.provider import Provider

    name, settings = str(lm.model), generation_options(lm)
    limit = settings.pop("max_tokens", None) or settings.pop("max_completion_tokens", None)
    settings.pop("temperature", None)
    address = lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or _address_variable(name)
    identity = f"{name} at {public_address(address)}" if address else name
    if settings:
        identity += f" with {json.dumps(settings, sort_keys=True, default=repr)}"
    source = Source(name=name, identity=identity, sampling=_hosted_sampling(name))
    source = _with_sampling(source, max_tokens=limit, max_test_tokens=limit)
    # The name of an engine that the user wrote does not say what answers, so its replies are not stored.
    endpoint = Endpoint(source, Provider(lm), price=listed_price(name), is_storable=isinstance(lm.engine, str))
    model = Model.at(endpoint)
    model.kwargs |= {key: lm.kwargs[key] for key in ("temperature", "rollout_id", "n") if key in lm.kwargs}
    model.tells_dspy = False
    return model


def _address_variable(name: str) -> str | None:
    """DSPy sends a provider's requests elsewhere when one of these is set, and then another model answers."""
    provider = name.partition("/")[0].upper()
    return os.environ.get(f"{provider}_API_BASE") or os.environ.get(f"{provider}_BASE_URL")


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

    name, own_address = split_address(name)
    base_url = own_address or base_url
    provider, slash, served_name = name.partition("/")
    if not base_url and (provider == "openai" or not slash):
        base_url = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    if not base_url:
        from codecot.models.provider import Provider

        elsewhere = _address_variable(name)
        identity = f"{name} at {public_address(elsewhere)}" if elsewhere else name
        return Source(name=name, identity=identity, sampling=_hosted_sampling(name)), Provider.named(name)

    from codecot.models.server import Server

    _check_address(base_url, f"What follows {name}@" if own_address else "--base-url (CODECOT_BASE_URL)")
    served_name = served_name if served_name and provider in _SERVER_PREFIXES else name
    variable = "CODECOT_API_KEY" if _variable("API_KEY") else "OPENAI_API_KEY"
    identity = f"{served_name} at {public_address(base_url)}"
    shown = f"{name}@{public_address(base_url)}" if own_address else name
    source = Source(name=shown, identity=identity, sampling=_hosted_sampling(name))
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


def _variable(name: str) -> str | None:
    return os.environ.get(f"CODECOT_{name}", "").strip() or None


def _number(name: str) -> float | None:
    text = _variable(name)
    try:
        return None if text is None else float(text)
    except ValueError:
        raise InputError(f"CODECOT_{name} cannot be {text!r}. Give a number.") from None
