"""Writes a request as a chat-completions body, without the settings that its model has refused."""

import re
from collections.abc import Set
from typing import Any

from codecot.models.backend import Json
from codecot.models.request import Request

_SCHEMA_BOUNDS = ("minimum", "maximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems")
# What a model may refuse, with the words that refusals use for it. A refusal may quote the whole request, so those
# that matter most are the last to go.
_REFUSABLE = {
    "max_tokens": "max_completion_tokens",
    "n": r"(?<!\\)\bn\b|\bchoices?\b|candidate",
    "seed": r"\bseed\b",
    "schema bounds": "|".join(_SCHEMA_BOUNDS),
    "response_format": "response.?format|output.(config.)?format|schema|structured|json mode",
    "chat_template_kwargs": "chat_template_kwargs",
    "thinking without streaming": "enable_thinking must be set to false",
    "enable_thinking": "enable_thinking",
    "thinking": "thinking",
    "effort none": "reasoning|effort|thinking|'none'",
    "effort minimal": "reasoning|effort|thinking|'minimal'",
    "effort low": "reasoning|effort|thinking|'low'",
    "reasoning_effort": "reasoning|effort|thinking",
    "system role": r"system.{0,20}(role|message|prompt|instruction)|role.{0,40}system|developer instruction|alternate",
    "temperature": "temperature",
}
# The rest change nothing that a user could see in the results.
NOTICES = {
    "seed": "takes no seed, so it is left out.",
    "response_format": "takes no response_format, so it is left out.",
    "thinking without streaming": "thinks only when it streams, so it is asked not to think.",
    "effort none": "does not take the reasoning effort none, so it is asked for the least that it takes, if any.",
    "reasoning_effort": "does not take this --reasoning-effort, so it is left out.",
    "system role": "has no system role, so the instructions open the first message.",
    "temperature": "takes no temperature, so it is left out, and first drafts are sampled like the others.",
}


def write_body(request: Request, limit: int, count: int, thinking_switches: Json, refused: Set[str]) -> Json:
    """The body that asks for `count` replies of up to `limit` tokens."""
    body: Json = {
        "messages": _messages(request, has_system_role="system role" not in refused),
        "temperature": request.temperature,
        # Ollama knows only the older name.
        "max_completion_tokens" if "max_tokens" in refused else "max_tokens": limit,
    }
    if request.temperature > 0:
        body["seed"] = request.sample % 2**31  # a server with a fixed seed would otherwise repeat one sample
    if count > 1:
        body["n"] = count
    if request.json_schema:
        schema = _without_bounds(request.json_schema) if "schema bounds" in refused else request.json_schema
        named = {"name": schema.get("title", "answer"), "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    if not request.thinking:
        body |= thinking_switches
        if body.pop("reasoning_effort", None):
            efforts = [effort for effort in ("none", "minimal", "low") if f"effort {effort}" not in refused]
            body |= {"reasoning_effort": efforts[0]} if efforts else {}
    if "thinking without streaming" in refused:
        body["enable_thinking"] = False
    return {name: value for name, value in (body | request.options).items() if name not in refused}


def refusable_settings(request: Request, said: str) -> list[str]:
    """The settings that a refusal may be about, in the order in which to give them up."""
    words = _REFUSABLE | {name: rf"\b{re.escape(name)}\b" for name in request.options if name not in _REFUSABLE}
    return [name for name, pattern in words.items() if re.search(pattern, said, re.IGNORECASE)]


def _messages(request: Request, *, has_system_role: bool) -> list[Json]:
    messages = [message.model_dump() for message in request.messages]
    if has_system_role or len(messages) < 2 or messages[0]["role"] != "system":
        return messages
    system, first, *others = messages
    return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *others]


def _without_bounds(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_bounds(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    # A property may be called "minimum" too, and then its value is a schema.
    kept = {name: value for name, value in schema.items() if name not in _SCHEMA_BOUNDS or isinstance(value, dict)}
    return {name: _without_bounds(value) for name, value in kept.items()}
