"""How providers differ: what DSPy lists of their models, what their errors mean, and which settings they refuse.

A new quirk is a row or a pattern in this file. The rest of the package speaks OpenAI's chat completions.
"""

import functools
import importlib
import json
import re
from collections.abc import Set
from typing import Any

from codecot.models.request import (
    MAX_TOKEN_COUNT,
    ContextOverflow,
    Filtered,
    ModelError,
    ModelSettingError,
    Request,
    RequestFailed,
    Unavailable,
    split_address,
)

Json = dict[str, Any]

# What DSPy's list of models says

# DSPy's and LiteLLM's names for the parts of the list where a provider's models may stand.
_SECTIONS = {
    "": ("openai", "anthropic", "gemini", "xai"),
    "bedrock": ("bedrock", "bedrock_converse"),
    "vertex_ai": ("vertex_ai", "vertex_ai-language-models", "vertex_ai-anthropic_models"),
}
_OPENROUTER_MAKERS = {"google": "gemini", "x-ai": "xai", "mistralai": "mistral", "moonshotai": "moonshot"}
_OPEN_THINKING_MODEL = re.compile(r"qwq|qwen-?3(?!.*(coder|instruct))|\br1\b|think|reason|gpt-oss|magistral")
# These have a usual limit of 16,000 tokens. The limit is in the key of each stored reply, so the pattern never changes.
LONG_REPLIES = re.compile(r"(^|/)(o\d($|-)|gpt-5(?!.*-chat))", re.IGNORECASE)


@functools.cache
def listed(name: str) -> Json:
    """Looks up a model's prices, limits and abilities. An unknown model has none."""
    name = split_address(name)[0]
    if name.startswith("local:"):
        return {}
    from dspy.clients.model_metadata import model_info

    provider, model = name.split("/", 1) if "/" in name else ("", name)
    if provider == "bedrock":
        model = re.sub("^(converse|invoke)/", "", model)
    facts = dict(model_info(provider, model, namespaces=_SECTIONS.get(provider)))
    if provider == "openrouter" and "input_cost_per_token" not in facts and "/" in model and ":" not in model:
        # OpenRouter passes on the maker's price, and writes Claude's versions with a dot.
        maker, model = model.split("/", 1)
        model = model.replace(".", "-") if maker == "anthropic" else model
        return listed(f"{_OPENROUTER_MAKERS.get(maker, maker)}/{model}") if maker != "openrouter" else facts
    return facts


def listed_reply_limit(name: str) -> int | None:
    return listed(name).get("max_output_tokens")


def is_thinking_model(name: str) -> bool:
    return bool(listed(name).get("supports_reasoning") or _OPEN_THINKING_MODEL.search(name.lower().split("@")[0]))


def listed_refusals(name: str) -> set[str]:
    """Returns the settings that need not be tried. Any other that a model refuses costs one refused request."""
    facts = listed(name)
    is_openais = facts.get("litellm_provider") in ("openai", "azure")
    refusals = {
        "chat completions": is_openais and facts.get("mode") == "responses",
        "temperature": facts.get("supports_sampling_params") is False
        or (is_openais and facts.get("supports_reasoning") and facts.get("default_reasoning_effort") != "none"),
        "effort none": facts.get("thinking_always_on") or facts.get("supports_none_reasoning_effort") is False,
        "effort minimal": facts.get("thinking_always_on") or facts.get("supports_minimal_reasoning_effort") is False,
        "schema bounds": "claude" in name.lower(),
    }
    return {setting for setting, is_refused in refusals.items() if is_refused}


# Servers that users run themselves

# The prefix that DSPy's users put before a name, and the address where it has a usual one.
SERVER_PREFIXES = {
    "hosted_vllm": None,
    "ollama": "http://localhost:11434",
    "ollama_chat": "http://localhost:11434",
    "lm_studio": "http://localhost:1234",
}
SELF_HOSTED_OWNERS = ("vllm", "sglang", "llamacpp", "library", "organization_owner")  # `owned_by` in a listing
CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window")


def facts_of_weights(entry: Json) -> Json:
    """Picks from a model's entry in a listing what changes with its weights. `created` changes with a restart."""
    meta = entry.get("meta")
    facts = {
        "digest": entry.get("digest") or entry.get("sha256"),
        "root": entry.get("root"),  # the path that vLLM loaded
        "revision": entry.get("revision"),
        "size": meta.get("size") if isinstance(meta, dict) else None,  # of llama.cpp's file
    }
    return {name: str(value) for name, value in facts.items() if value}


def is_shortened(prompt: str, counted: int, fields: Json) -> bool:
    """Tells from its count that a prompt was cut down in silence, as Ollama does to its context or to half of it."""
    is_ollama = fields.get("system_fingerprint") == "fp_ollama"
    if counted < (250 if is_ollama else 2000):
        return False
    is_at_a_context_size = any(abs(counted - 2**power) <= 3 for power in range(8, 21))
    words = len(re.findall(r"\w+", prompt))  # each takes a token at the least
    return counted < words or (is_ollama and is_at_a_context_size and len(prompt) > 4 * counted)


# Thinking


def _thinking_switches(provider: str, name: str) -> Json:
    """Returns the settings that may turn a model's thinking off."""
    template = {"chat_template_kwargs": {"enable_thinking": False}}
    if provider == "anthropic" and listed(name).get("thinking_on_by_default"):
        return {"thinking": {"type": "disabled"}}
    switches: dict[str, Json] = {
        "local": template,
        "dashscope": {"enable_thinking": False},
        # It may be vLLM, llama.cpp, DashScope or Ollama. Each ignores or refuses those of the others.
        "any server": template | {"enable_thinking": False, "reasoning_effort": "none"},
    }
    return switches.get(provider, {"reasoning_effort": "none"})


def added_thinking_tokens(name: str, effort: str | None) -> int:
    """Returns what DSPy adds to the token limit for thinking, as it does for Claude 4.5 and older."""
    is_added = "claude" in name.lower() and not lm15_part("providers.anthropic").anthropic_adaptive_class(name)
    return lm15_part("types").EFFORT_THINKING_BUDGETS.get(effort, 0) if is_added else 0


def thinking_budget(name: str, effort: str, limit: int) -> int | None:
    """Returns a budget that leaves room for an answer on Gemini 2.5, which thinks within the token limit."""
    usual: int = lm15_part("types").EFFORT_THINKING_BUDGETS.get(effort, 0)
    return min(usual, limit * 3 // 4) or None if "gemini-2.5" in name.lower() else None


def lm15_part(module: str) -> Any:
    """Imports a part of DSPy's engine out of mypy's sight, which would take it for the whole of DSPy."""
    return importlib.import_module(f"dspy._vendor.lm15.{module}")


# Settings that a model refuses

_SCHEMA_BOUNDS = ("minimum", "maximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems")
# Our own defaults, with the words that a refusal of each uses. A refusal may quote the whole request, so those that
# matter most are the last to go.
_REFUSABLE = {
    "chat completions": "chatCompletion operation does not work|only supported in v1/responses|not a chat model",
    "max_tokens": "max_completion_tokens",
    "n": r"(?<!\\)\bn\b|\bchoices?\b|candidate",
    "seed": r"\bseed\b",
    "schema bounds": "|".join(_SCHEMA_BOUNDS),
    "response_format": "response.?format|output.(config.)?format|schema|structured|json mode",
    "chat_template_kwargs": "chat_template_kwargs",
    "thinking without streaming": "enable_thinking must be set to false",
    "enable_thinking": "enable_thinking",
    "system role": r"system.{0,20}(role|message|prompt|instruction)|role.{0,40}system|developer instruction|alternate",
    "temperature": "temperature",
    # These are our ways to say --no-thinking, and the nearest that the model takes is kept.
    "thinking": "thinking",
    "effort none": "reasoning|effort|thinking|'none'",
    "effort minimal": "reasoning|effort|thinking|'minimal'",
    "effort low": "reasoning|effort|thinking|'low'",
}
PLAIN_OPTIONS = ("top_p", "top_k", "frequency_penalty", "presence_penalty")
NEVER_ADAPTED = ("reasoning", "reasoning.effort", "temperature", *PLAIN_OPTIONS)  # under DSPy's names
WORDS_FOR_EFFORT = "reasoning|effort|thinking"
WORDS_FOR_LIMIT = r"max_?(completion_|output_|new_)?tokens"
# The rest change nothing that a user could see in the results.
NOTICES = {
    "seed": "takes no seed, so it is left out.",
    "response_format": "takes no response_format, so it is left out.",
    "thinking without streaming": "thinks only when it streams, so it is asked not to think.",
    "effort none": "does not take the reasoning effort none, so it is asked for the least that it takes, if any.",
    "system role": "has no system role, so the instructions open the first message.",
    "temperature": "takes no temperature here, so it is left out, and first drafts are sampled like the others.",
}


def blamed_defaults(failure: RequestFailed) -> list[str]:
    """Lists the defaults of ours that a refusal may be about."""
    named = [name for name, words in _REFUSABLE.items() if re.search(words, failure.said, re.IGNORECASE)]
    if isinstance(failure, Unavailable) and not failure.is_rate_limit:
        # llama.cpp reports its chat template's refusal as its own fault.
        return [name for name in named if name in ("system role", "n")]
    return [*named, "n"] if type(failure) is RequestFailed and failure.said else []


def write_body(request: Request, limit: int, count: int, provider: str, name: str, refused: Set[str]) -> Json:
    """Writes the body that asks for `count` replies of up to `limit` tokens, without the `refused` defaults."""
    messages = [message.model_dump() for message in request.messages]
    if "system role" in refused and len(messages) > 1 and messages[0]["role"] == "system":
        messages[:2] = [messages[1] | {"content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}]
    limit_name = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"  # Ollama knows only the older
    body: Json = {"messages": messages, "temperature": request.temperature, limit_name: limit}
    if request.temperature > 0:
        body["seed"] = request.sample % 2**31  # a server with a fixed seed would otherwise repeat one sample
    if count > 1:
        body["n"] = count
    if request.json_schema:
        schema = _without_bounds(request.json_schema) if "schema bounds" in refused else request.json_schema
        named = {"name": schema.get("title", "answer"), "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    if not request.thinking:
        body |= _thinking_switches(provider, name)
        if body.pop("reasoning_effort", None):
            efforts = [effort for effort in ("none", "minimal", "low") if f"effort {effort}" not in refused]
            body |= {"reasoning_effort": efforts[0]} if efforts else {}
    if "chat completions" in refused:
        body["use_responses"] = True  # for `Server.post`
        refused = refused | {"n", "chat_template_kwargs", "enable_thinking"}
    body = {setting: value for setting, value in body.items() if setting not in refused}
    if "thinking without streaming" in refused and "reasoning_effort" not in request.options:
        body["enable_thinking"] = False
    return body | request.options


def _without_bounds(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_bounds(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    # A property may be called "minimum" too, and then its value is a schema.
    kept = {name: value for name, value in schema.items() if name not in _SCHEMA_BOUNDS or isinstance(value, dict)}
    return {name: _without_bounds(value) for name, value in kept.items()}


# Errors

_READ_CHARACTERS = 20_000  # of a server's explanation
_NO_CREDIT = (
    r"insufficient[_ ](quota|credit|balance)|credit balance|billing[_ ]hard[_ ]limit"
    r"|reached (your|its) .{0,30}(usage limits|spending limit)|key limit exceeded"
)
# Gemini calls its limits by the minute and by the day a quota, and names a short wait for both.
_DAILY_QUOTA = r'"quotaId"[^,}]*PerDay|-per-day\b|daily (request |rate )?limit (is |was )?(reached|exceeded)'
_WAIT = r"(?:retryDelay\W+|retry in )(\d+(?:\.\d+)?)s"
_BAD_KEY = "API_KEY_INVALID|API key not valid"
_OVERFLOW = (
    r"context[_ ](length|size|window|limit)|maximum context|(prompt|input) is too long|input token count"
    r"|range of input length"
)
_FILTER = (
    r"content[_ ](filter|policy|management policy)|ResponsibleAIPolicy|data_?inspection_?failed"
    r"|flagged as potentially|input was flagged|flagged_input"
)
_GATEWAY_TIMEOUTS = (408, 504, 524)  # the model behind the gateway goes on writing


def refusal(status: int, said: str, who: str, key_variable: str, retry_after: float | None = None) -> ModelError:
    """Returns the error for an HTTP status. `said` is the server's whole answer, or its explanation."""
    explanation = " ".join(_explanation(said)[:_READ_CHARACTERS].split())
    quoted = f"HTTP {status}: {explanation[:300]}"

    def says(pattern: str) -> re.Match[str] | None:
        return re.search(pattern, said[:_READ_CHARACTERS], re.IGNORECASE)

    error: ModelError
    if says(_DAILY_QUOTA):
        error = ModelError(f"The daily quota for {who} is spent ({quoted}). Run the same command again tomorrow.")
    elif status == 402 or says(_NO_CREDIT) or (says("current quota") and not says("retry|PerMinute")):
        error = ModelError(
            f"The quota for {who} is spent ({quoted}). Add credit or raise the limit, then run the same command again."
        )
    elif status in (400, 403) and says(_FILTER):
        error = Filtered(f"The content filter of {who} refused a request ({quoted}).")
    elif status in (401, 403) or says(_BAD_KEY):
        error = ModelSettingError(f"{who} refused the API key ({quoted}). Set {key_variable} to a valid key.")
    elif status != 429 and (status == 413 or re.search(_OVERFLOW, explanation, re.IGNORECASE)):
        error = ContextOverflow(
            f"Context overflow: the request is too long for {who} ({quoted}). "
            "Use fewer --shots, a lower --max-tokens, or a model with a longer context."
        )
    elif status in (408, 409, 429) or status >= 500:
        error = Unavailable(f"{who} is unavailable ({quoted}).", is_lost=status in _GATEWAY_TIMEOUTS)
        error.retry_after = retry_after or (float(wait[1]) if (wait := says(_WAIT)) else None)
        error.is_rate_limit = status == 429
    elif status in (404, 405) and not says(_REFUSABLE["chat completions"]):
        error = ModelSettingError(f"{who} was not found ({quoted}). Check --model and --base-url.")
    else:
        error = RequestFailed(f"{who} refused a request ({quoted}).")
    error.said = explanation
    return error


def _explanation(said: str) -> str:
    """Finds the message in an error's JSON, with the setting that it names and what a gateway's provider said."""
    fields = json_object(said)
    error = fields.get("error", fields)
    if not isinstance(error, dict) or "message" not in error:
        return error if isinstance(error, str) else said
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    parts = error["message"], upstream, error.get("param"), error.get("code") or error.get("type")
    return " ".join(part for part in parts if isinstance(part, str))


def json_object(text: str | bytes) -> Json:
    """Reads a JSON object. Anything else gives an empty one."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


# How a reply ends

BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")
WITHHELD = re.compile("content_filter|refusal|safety|recitation|blocklist|prohibited|spii|sensitive")
_GEMINI_FAILURES = ("OTHER", "MALFORMED_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
_GEMINI_ENDINGS = {"MAX_TOKENS": "length", "LANGUAGE": "content_filter"} | dict.fromkeys(_GEMINI_FAILURES, "error")
# Each count of tokens, under the names that OpenAI, Gemini, DSPy and DeepSeek give it.
_COUNTS = (
    ("prompt_tokens", "promptTokenCount", "input_tokens"),
    ("cached_tokens", "cachedContentTokenCount", "cache_read_tokens", "prompt_cache_hit_tokens"),
    ("completion_tokens", "candidatesTokenCount", "output_tokens"),
    ("reasoning_tokens", "thoughtsTokenCount"),
    ("total_tokens", "totalTokenCount"),
)


def as_completion(fields: Json) -> Json | None:
    """Returns an answer of OpenAI's or Gemini's form as a chat completion. DSPy would misread how they end."""
    if "choices" in fields:
        return fields
    if not fields.keys() & {"candidates", "promptFeedback"}:
        return None
    try:
        candidate = (fields.get("candidates") or [{}])[0]
        parts = (candidate.get("content") or {}).get("parts") or []
        is_blocked = (fields.get("promptFeedback") or {}).get("blockReason")
        ending = "content_filter" if is_blocked else candidate.get("finishReason", "")
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        choice = {"message": {"content": text}, "finish_reason": _GEMINI_ENDINGS.get(ending, ending)}
    except (LookupError, TypeError, AttributeError):
        return None
    return {"model": fields.get("modelVersion"), "choices": [choice], "usage": fields.get("usageMetadata")}


def read_usage(usage: Json) -> tuple[int, int, int, int]:
    """Returns the tokens of the prompt, its cached part, all that was written, and the thoughts. Unknown is 0."""
    given = usage | (usage.get("completion_tokens_details") or {}) | (usage.get("prompt_tokens_details") or {})
    prompt, cached, written, thoughts, total = (token_count(*map(given.get, names)) for names in _COUNTS)
    # xAI and Gemini leave the thoughts out of the completion's count, and bill them.
    if prompt and total - prompt > written:
        written = total - prompt
    elif not total and thoughts > written:
        written += thoughts
    return prompt, min(cached, prompt), written, thoughts


def token_count(*values: Any) -> int:
    """Returns the first of a server's counts that is possible, or else 0."""
    return next((int(value) for value in values if type(value) in (int, float) and 0 < value <= MAX_TOKEN_COUNT), 0)
