"""Turns a user's settings into a `Model`: which provider a name means, what it costs, and where its replies go."""

import functools
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote, urlsplit

import dspy
from dspy.clients.requests import generation_options
from pydantic import BeforeValidator, Field, ValidationError

from codecot.errors import InputError
from codecot.exchange import Record
from codecot.models import quirks
from codecot.models.budget import Budget, Price, listed_price, require_price
from codecot.models.hosted import Hosted
from codecot.models.model import Connection, Endpoint, Model
from codecot.models.provider import Provider, Traits
from codecot.models.request import Effort, Sampling, Source, split_address
from codecot.models.revisions import RevisionWatch, with_revision
from codecot.models.server import Server, public_address
from codecot.models.store import Replay, ReplyStore

log = logging.getLogger(__name__)

OPENAI_ADDRESS = "https://api.openai.com/v1"
# A small model that falls into a loop writes until the limit, and on a CPU every token of that is felt.
_LOCAL_SAMPLING = Sampling(max_tokens=640, max_test_tokens=256)
_LONG_SAMPLING = Sampling(max_tokens=16_000, max_test_tokens=16_000)
_LOCAL_SECONDS = 3600.0  # a batch on a busy processor is slow, and costs nothing to wait for
_LISTED, _AUTO = "listed", "auto"  # the price and the revision that stand for none in a list
_Several = str | Sequence[str] | None


class _Choice(NamedTuple):
    """One model as the user gave it. No name means the default."""

    name: str | None
    price: str = _LISTED
    revision: str = _AUTO


class _Settings(Record):
    """The arguments of `connect` that hold for all its models."""

    base_url: str | None = None
    replay: Path | None = None
    budget: float | None = Field(default=None, ge=0)
    request_timeout: float | None = Field(default=None, gt=0, le=86_400)
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: int | None = Field(default=None, ge=1)
    reasoning_effort: (
        Annotated[Literal[Effort, "none", "off"], BeforeValidator(lambda text: str(text).strip().lower())] | None
    ) = None

    @classmethod
    def read(cls, arguments: Mapping[str, Any]) -> "_Settings":
        """Takes each setting from its argument, or else from its variable."""
        given = {name: value for name in cls.model_fields if (value := arguments[name]) not in (None, "")}
        try:
            return cls(**{name: given.get(name, _variable(name.upper())) for name in cls.model_fields})
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            setting = f"--{name.replace('_', '-')}" if name in given else f"CODECOT_{name.upper()}"
            raise InputError(f"{setting} cannot be {problem['input']!r}: {problem['msg']}.") from None


def connect(
    model: str | Sequence[str] | None = None,
    base_url: str | None = None,
    store: Path | str | None = None,
    replay: Path | str | None = None,
    budget: float | None = None,
    *,
    price: str | Sequence[str] | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    thinking: bool | None = None,
    reasoning_effort: str | None = None,
    request_timeout: float | None = None,
    strong_model: str | None = None,
    strong_price: str | None = None,
    revision: str | Sequence[str] | None = None,
    keep_replies: bool = True,
    dry_run: bool = False,
) -> Model:
    """Returns the model to ask, behind the reply store. Nothing is sent until the model is used.

        model = codecot.connect("openai/gpt-4o-mini", budget=2.0)

    An argument that is left out is read from its variable, such as `CODECOT_BASE_URL`.

    Args:
        model: `local` (the default), `local:FILE_OR_HUB_ID`, a DSPy name, or `NAME@URL`. Of a list, the first is
            returned, and all are its `peers`.
        base_url: The address of an OpenAI-compatible server, for the models that name none.
        store: The reply store's folder.
        replay: An export that answers in place of the models.
        budget: The dollars after which no further request is sent.
        price: Dollars for a million tokens in and out, such as `"0.15,0.60"`: one for all models, or one each.
        temperature: That of further drafts and samples.
        max_tokens: The longest reply.
        thinking: False asks a model not to think before it answers.
        reasoning_effort: How long it thinks: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`.
        request_timeout: The seconds that one try of a request may take in all.
        strong_model: A second, dearer model on the same store and budget. It becomes `.strong`.
        strong_price: As `price`, for the strong model.
        revision: Your own name for the weights that a server has now: one for all models, or one each.
        keep_replies: False keeps no prompt or reply, in the store or in DSPy's history.
        dry_run: Spends nothing on learning which weights a server has.
    """
    settings = _Settings.read(locals())
    if thinking is False:
        if (effort := settings.reasoning_effort) not in (None, "none", "off"):
            raise InputError(f"--no-thinking contradicts --reasoning-effort {effort}. Give one of them.")
        settings = settings.model_copy(update={"reasoning_effort": "none"})
    choices = _choices(model, price, revision)
    name = strong_model or _variable("STRONG_MODEL")
    # --model may name the strong model too, and a single revision serves it as well.
    revisions = {each.revision for each in choices}
    strong = _Choice(name, revision=revisions.pop() if len(revisions) == 1 else _AUTO)
    strong = next((each for each in choices if each.name == name), strong)
    strong = strong._replace(price=strong_price or _variable("STRONG_PRICE") or strong.price)
    return _connect(choices, strong, settings, store, keep_replies, dry_run)


def _connect(
    choices: list[_Choice], strong: _Choice, settings: _Settings, store: Path | str | None, keeps: bool, dry_run: bool
) -> Model:
    export = Replay(settings.replay) if settings.replay else None
    budget = Budget(ReplyStore(store), settings.budget)

    def endpoint(choice: _Choice, flag: str, besides: Source | None = None) -> Endpoint:
        revision, provider, watch = None if choice.revision == _AUTO else choice.revision, None, None
        if export:
            source = export.source(choice.name, revision, f"{flag}model", besides)
        else:
            source, provider = _reach(choice.name, settings.base_url)
        source = _with_sampling(source, settings)
        price = listed_price(source.name) if choice.price == _LISTED else Price.parse(choice.price, f"{flag}price")
        if not provider:
            return Endpoint(source, store=export, price=price)
        if settings.budget is not None:
            require_price(source.name, price, f"{flag}price 0.15,0.60")
        provider.chosen = settings.model_dump(include={"max_tokens", "temperature"})
        provider.seconds = settings.request_timeout or (_LOCAL_SECONDS if source.is_local else provider.seconds)
        if keeps and not source.is_local:  # a local model's identity is its weights
            if revision:
                source = with_revision(source, revision, budget.store)
            elif isinstance(provider, Server) and provider.kind == "any server":
                watch = RevisionWatch(source, provider, price, budget, dry_run)
        return Endpoint(source, provider, budget.store if keeps else None, price, watch, is_storable=keeps)

    dear = endpoint(strong, "--strong-") if strong.name else None
    candidates: list[Endpoint] = []
    for each in (endpoint(choice, "--", dear.source if dear else None) for choice in choices):
        twin = next((other for other in candidates if other.source.identity == each.source.identity), None)
        is_renamed = not (twin or export) and any(other.source.name == each.source.name for other in candidates)
        if is_renamed or (twin and twin.price != each.price):
            raise InputError(f"{each.source.name} is named twice, with two prices or revisions. Name it once.")
        candidates += [] if twin else [each]
    if any(each and each.price for each in [*candidates, dear]):
        # Or a local and a hosted model together would have no cost in dollars.
        candidates = [replace(e, price=Price(0, 0)) if e.source.is_local and not e.price else e for e in candidates]
    elif settings.budget is not None and not export:
        log.info("The local model is free, so --budget does not bind.")
    choices = [each._replace(name=each.name or candidates[0].source.name) for each in choices]  # the default may change
    reconnect = functools.partial(_connect, choices, strong, settings, store, keeps, dry_run)
    return Model(Connection(candidates, dear, None if export else budget, reconnect, keeps))


def model_for(lm: dspy.BaseLM) -> Model:
    """Returns `lm` as a `Model`. A plain `dspy.LM` keeps its own settings, cache, retries and callbacks."""
    if isinstance(lm, Model):
        return lm
    name, settings, provider = str(lm.model), generation_options(lm), Hosted(str(lm.model), lm)
    limit = settings.pop("max_tokens", None) or settings.pop("max_completion_tokens", None)
    provider.chosen = {"max_tokens": limit}
    settings.pop("temperature", None)
    source = _source(name, lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or _address_variable(name))
    if settings:
        options = json.dumps(settings, sort_keys=True, default=repr)
        source = source.model_copy(update={"identity": f"{source.identity} with {options}"})
    # Kept on `lm`, since a `Model` is made for each of its calls.
    provider.traits = vars(lm).setdefault("_codecot_traits", {}).setdefault(source.identity, Traits())
    # The name of an engine that the user wrote does not say what answers, so its replies are not stored.
    source, is_storable = _with_sampling(source, _Settings(max_tokens=limit)), isinstance(lm.engine, str)
    endpoint = Endpoint(source, provider, price=listed_price(name), is_storable=is_storable)
    model = Model(Connection([endpoint], reconnect=functools.partial(model_for, lm)))
    model.kwargs |= {key: lm.kwargs[key] for key in ("temperature", "rollout_id", "n") if key in lm.kwargs}
    model.tells_dspy = False
    return model


def _reach(name: str | None, base_url: str | None) -> tuple[Source, Provider]:
    """Finds who answers to `name`, and through what. `base_url` serves a name that has no address of its own."""
    if name is None and base_url:
        raise InputError("--base-url needs --model (CODECOT_MODEL) too: the name that the server knows the model by.")
    if name is None or name.partition(":")[0] == "local":
        from codecot.models.local import LocalServer, resolve_local

        if base_url:
            log.warning("The local model has a server of its own, so --base-url is not used for it.")
        weights = resolve_local(name or "local")
        source = Source(name=weights.name, identity=weights.identity, sampling=_LOCAL_SAMPLING)
        if engine_url := _variable("ENGINE_URL"):
            _check_address(engine_url, "CODECOT_ENGINE_URL")
            return source, Server(weights.name, "local", engine_url, *_key("CODECOT_API_KEY"))
        return source, LocalServer(weights)

    name, own_address = split_address(name)
    prefix, slash, rest = name.partition("/")
    base_url = own_address or base_url
    if not base_url and (prefix == "openai" or not slash):
        base_url = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    if not base_url:
        address = _address_variable(name)
        return _source(name, address), _provider(name, address)

    if not name:
        raise InputError("--model has no name before its @. It looks like NAME@http://localhost:8000/v1")
    _check_address(base_url, f"What follows {name}@" if own_address else "--base-url (CODECOT_BASE_URL)")
    served_name = rest if rest and prefix in ("openai", *quirks.SERVER_PREFIXES) else name
    shown = f"{name}@{public_address(base_url)}" if own_address else name
    source = _source(served_name, base_url).model_copy(update={"name": shown, "sampling": _source(name).sampling})
    return source, Server(shown, served_name, base_url, *_key("CODECOT_API_KEY", "OPENAI_API_KEY"))


def _source(name: str, address: str | None = None) -> Source:
    identity = f"{name} at {public_address(address)}" if address else name
    sampling = _LONG_SAMPLING if quirks.LONG_REPLIES.search(name) else Sampling()
    return Source(name=name, identity=identity, sampling=sampling)


def _provider(name: str, address: str | None) -> Provider:
    """Finds the provider of a name that has no address, unless its provider's variable gives `address`."""
    prefix, _, served_name = name.partition("/")
    variable, facts = prefix.upper().removesuffix("_CHAT"), quirks.listed(name)
    if served_name and prefix in quirks.SERVER_PREFIXES and (address := address or quirks.SERVER_PREFIXES[prefix]):
        _check_address(address, f"{variable}_API_BASE")
        if prefix != "hosted_vllm":  # DSPy's users know the address without its /v1
            address = f"{address.rstrip('/').removesuffix('/v1')}/v1"
        key = _key(f"{variable}_API_KEY", f"{variable.removeprefix('HOSTED_')}_API_KEY")
        return Server(name, served_name, address, *key)
    if served_name and prefix == "azure":
        return _azure(name, served_name, address or os.environ.get("AZURE_OPENAI_ENDPOINT"))
    is_openais_chat = facts.get("litellm_provider") == "openai" and facts.get("mode") == "chat"
    if is_openais_chat and "/" not in name.removeprefix("openai/"):
        return Server(name, served_name or name, OPENAI_ADDRESS, *_key("OPENAI_API_KEY"), kind="openai")
    return Hosted(name)


def _azure(name: str, deployment: str, address: str | None) -> Provider:
    key, variable = _key("AZURE_API_KEY", "AZURE_OPENAI_API_KEY")
    if not (key and address):  # DSPy knows Azure's other ways to sign in
        model_type = "responses" if "chat completions" in quirks.listed_refusals(name) else "chat"
        return Hosted(name, None, model_type=model_type, **({"api_key": key} if key else {}))
    _check_address(address, "AZURE_API_BASE")
    root = re.sub(r"/openai(/.*)?$", "", public_address(address))
    version = os.environ.get("AZURE_API_VERSION", "").strip()
    dated = f"deployments/{quote(deployment)}?api-version={quote(version)}"
    return Server(name, deployment, f"{root}/openai/{dated if version[:1].isdigit() else 'v1'}", key, variable, "azure")


def _address_variable(name: str) -> str | None:
    """Reads the variable that sends a provider's requests elsewhere, where another model answers."""
    provider = name.partition("/")[0].upper()
    address = os.environ.get(f"{provider}_API_BASE") or os.environ.get(f"{provider}_BASE_URL")
    return address or (_address_variable("ollama") if provider == "OLLAMA_CHAT" else None)


def _key(*variables: str) -> tuple[str, str]:
    """Returns the key in the first of `variables` that is set, and that variable, or else the last."""
    variable = next((name for name in variables if os.environ.get(name, "").strip()), variables[-1])
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that no key has. Copy the key again.")
    return key, variable


def _check_address(base_url: str, setting: str) -> None:
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not base_url.isprintable() or " " in base_url:
        raise InputError(f"{setting} is not a web address. It looks like http://localhost:8000/v1")


def _choices(model: _Several, price: _Several, revision: _Several) -> list[_Choice]:
    """Pairs each model with the price and the revision in its position."""
    text = _variable("MODELS") or ""
    listed = [name.strip() for name in (re.split("[,;\n]", text) if re.search("[,;]", text) else text.split())]
    listed = list(filter(None, listed))
    names: list[str | None] = [model] if model and isinstance(model, str) else [*(model or listed)]
    names = names or [_variable("MODEL")]
    prices = _one_each(price or _variable("PRICE") or _LISTED, len(names), "--price")
    if len(names) > 1 and price and (isinstance(price, str) or len(price) == 1):
        log.info("The one price, %s, serves all %d models.", prices[0], len(names))
    if not price and (text := _variable("PRICES") or ""):
        rates = re.sub(r"\s*,\s*", ",", text).replace(";", " ").split()
        # They belong to the variable's models, and never to another that a flag puts in the same position.
        own = dict(zip(listed, _one_each(rates, len(listed), "CODECOT_PRICES", "CODECOT_MODELS"), strict=True))
        prices = [own.get(name or "", usual) for name, usual in zip(names, prices, strict=True)]
    revisions = _one_each(revision or _variable("REVISION") or _AUTO, len(names), "--revision")
    return list(map(_Choice, names, prices, revisions))


def _one_each(given: str | Sequence[str], count: int, setting: str, models: str = "--model") -> list[str]:
    values = [given] if isinstance(given, str) else list(given)
    if len(values) not in (1, count):
        raise InputError(
            f"{setting} has {len(values)} values and {models} has {count}. "
            "Give one for all models, or one for each in the same order."
        )
    return values * (count // len(values))


def _with_sampling(source: Source, settings: _Settings) -> Source:
    given = settings.model_dump(include={"temperature", "max_tokens", "reasoning_effort"}, exclude_none=True)
    if settings.max_tokens:
        given["max_test_tokens"] = settings.max_tokens
    if settings.reasoning_effort in ("none", "off"):
        given |= {"thinking": False, "reasoning_effort": None}
    return source.model_copy(update={"sampling": source.sampling.model_copy(update=given)})


def _variable(name: str) -> str | None:
    return os.environ.get(f"CODECOT_{name}", "").strip() or None
