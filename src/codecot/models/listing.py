"""What DSPy's list of models says about a name: its price, its limits, and the settings that it takes."""

import functools
import re
from typing import Any

from codecot.models.request import split_address

# DSPy's and LiteLLM's names for the parts of the list where a provider's models may stand.
_SECTIONS = {
    "": ("openai", "anthropic", "gemini", "xai"),
    "bedrock": ("bedrock", "bedrock_converse"),
    "vertex_ai": ("vertex_ai", "vertex_ai-language-models", "vertex_ai-anthropic_models"),
}
_OPENROUTER_MAKERS = {"google": "gemini", "x-ai": "xai", "mistralai": "mistral", "moonshotai": "moonshot"}
_OPENAI_REASONING_MODEL = re.compile(r"(^|/)(o\d($|-)|gpt-5(?!.*-chat))")
_OPEN_THINKING_MODEL = re.compile(r"qwq|qwen-?3(?!.*(coder|instruct))|\br1\b|think|reason|gpt-oss|magistral")


def listed_rates(name: str) -> tuple[float, float] | None:
    """Dollars for a million tokens in and out."""
    facts = _listing(name)
    rates = facts.get("input_cost_per_token"), facts.get("output_cost_per_token")
    # Self-hosted models are listed at zero, which would hide what one recipe costs against another.
    return (rates[0] * 1e6, rates[1] * 1e6) if rates[0] and rates[1] else None


def listed_context(name: str) -> int | None:
    tokens = _listing(name).get("max_input_tokens")
    return tokens if isinstance(tokens, int) else None


def listed_reply_limit(name: str) -> int | None:
    tokens = _listing(name).get("max_output_tokens")
    return tokens if isinstance(tokens, int) else None


def is_openai_chat_model(name: str) -> bool:
    """Whether OpenAI serves it through chat completions. Some of its models have only the Responses API."""
    facts = _listing(name)
    is_openais = "/" not in name.removeprefix("openai/") and facts.get("litellm_provider") == "openai"
    return is_openais and facts.get("mode") == "chat"


def has_long_replies(name: str) -> bool:
    """Whether the usual token limit is 16,000. The limit is in the key of each stored reply, so this never changes."""
    return bool(_OPENAI_REASONING_MODEL.search(name.lower()))


def is_thinking_model(name: str) -> bool:
    return bool(_listing(name).get("supports_reasoning") or _OPEN_THINKING_MODEL.search(name.lower().split("@")[0]))


def thinks_unless_disabled(name: str) -> bool:
    return bool(_listing(name).get("thinking_on_by_default"))


def listed_refusals(name: str) -> set[str]:
    """The settings that need not be tried. Any other that a model refuses costs one refused request."""
    facts = _listing(name)
    is_openai_reasoning = facts.get("litellm_provider") in ("openai", "azure") and facts.get("supports_reasoning")
    refusals = {
        "temperature": facts.get("supports_sampling_params") is False
        or (is_openai_reasoning and facts.get("default_reasoning_effort") != "none"),
        "effort none": facts.get("thinking_always_on") or facts.get("supports_none_reasoning_effort") is False,
        "effort minimal": facts.get("thinking_always_on") or facts.get("supports_minimal_reasoning_effort") is False,
        "schema bounds": "claude" in name.lower(),
    }
    return {setting for setting, is_refused in refusals.items() if is_refused}


@functools.cache
def _listing(name: str) -> dict[str, Any]:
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
        return _listing(f"{_OPENROUTER_MAKERS.get(maker, maker)}/{model}") if maker != "openrouter" else facts
    return facts
