"""Finds the backend that a model's name means, and the identity under which its replies are stored."""

import logging
import os
from urllib.parse import urlsplit

from codecot.errors import InputError
from codecot.models.backend import Backend, public_address
from codecot.models.listing import has_long_replies, is_openai_chat_model
from codecot.models.provider import Provider
from codecot.models.request import Sampling, Source, split_address
from codecot.models.server import OpenAI, Server

log = logging.getLogger(__name__)

# A small model that falls into a loop writes until the limit, and on a CPU every token of that is felt.
LOCAL_SAMPLING = Sampling(max_tokens=640, max_test_tokens=256)
_REASONING_SAMPLING = Sampling(max_tokens=16_000, max_test_tokens=16_000)
# What DSPy's users put before a name to say "this kind of server"; the server knows the model without it.
_SERVER_PREFIXES = ("openai", "hosted_vllm", "ollama", "ollama_chat", "lm_studio")
_OLLAMA_ADDRESS = "http://localhost:11434"


def reach(name: str | None, base_url: str | None) -> tuple[Source, Backend]:
    """Who answers to `name`, and through what. `base_url` serves a name that has no address of its own."""
    if name is None and base_url:
        raise InputError("--base-url needs --model (CODECOT_MODEL) too: the name that the server knows the model by.")
    if name is None or name == "local" or name.startswith("local:"):
        if base_url:
            log.warning("The local model has a server of its own, so --base-url is not used for it.")
        return _local(name or "local")

    name, own_address = split_address(name)
    provider, slash, rest = name.partition("/")
    base_url = own_address or base_url
    if not base_url and (provider == "openai" or not slash):
        base_url = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
    if not base_url:
        elsewhere = address_variable(name)
        identity = f"{name} at {public_address(elsewhere)}" if elsewhere else name
        return Source(name=name, identity=identity, sampling=hosted_sampling(name)), _hosted(name, elsewhere)

    if not name:
        raise InputError("--model has no name before its @. It looks like NAME@http://localhost:8000/v1")
    _check_address(base_url, f"What follows {name}@" if own_address else "--base-url (CODECOT_BASE_URL)")
    served_name = rest if rest and provider in _SERVER_PREFIXES else name
    variable = "CODECOT_API_KEY" if _key("CODECOT_API_KEY") else "OPENAI_API_KEY"
    source = Source(
        name=f"{name}@{public_address(base_url)}" if own_address else name,
        identity=f"{served_name} at {public_address(base_url)}",
        sampling=hosted_sampling(name),
    )
    return source, Server(served_name, base_url, _key(variable), variable)


def address_variable(name: str) -> str | None:
    """DSPy sends a provider's requests elsewhere when one of these is set, and then another model answers."""
    provider = name.partition("/")[0].upper()
    prefixes = [provider, "OLLAMA"] if provider == "OLLAMA_CHAT" else [provider]
    addresses = (os.environ.get(f"{prefix}_{ending}") for prefix in prefixes for ending in ("API_BASE", "BASE_URL"))
    return next(filter(None, addresses), None)


def _local(name: str) -> tuple[Source, Backend]:
    from codecot.models.local import resolve_local
    from codecot.models.local_server import LocalServer

    weights = resolve_local(name)
    source = Source(name=weights.name, identity=weights.identity, sampling=LOCAL_SAMPLING)
    if engine_url := os.environ.get("CODECOT_ENGINE_URL", "").strip():
        _check_address(engine_url, "CODECOT_ENGINE_URL")
        return source, Server("local", engine_url, _key("CODECOT_API_KEY"), "CODECOT_API_KEY")
    return source, LocalServer(weights)


def _hosted(name: str, address: str | None) -> Backend:
    """DSPy asks for one sample at a time and checks nothing first, so servers of OpenAI's kind are asked directly."""
    provider, _, served_name = name.partition("/")
    if provider in ("ollama", "ollama_chat") and served_name:
        address = address or _OLLAMA_ADDRESS
        _check_address(address, "OLLAMA_API_BASE")
        # DSPy's users know the address without its /v1.
        address = f"{address.rstrip('/').removesuffix('/v1')}/v1"
        return Server(served_name, address, _key("OLLAMA_API_KEY"), "OLLAMA_API_KEY")
    if provider == "hosted_vllm" and served_name and address:
        _check_address(address, "HOSTED_VLLM_API_BASE")
        variable = "HOSTED_VLLM_API_KEY" if _key("HOSTED_VLLM_API_KEY") else "VLLM_API_KEY"
        return Server(served_name, address, _key(variable), variable)
    if is_openai_chat_model(name):
        return OpenAI(served_name or name, _key("OPENAI_API_KEY"))
    return Provider.named(name)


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


def hosted_sampling(name: str) -> Sampling:
    return _REASONING_SAMPLING if has_long_replies(name) else Sampling()
