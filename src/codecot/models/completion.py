"""Reads a chat completion: which choices are the model's answers, which are failures, and what was billed."""

import json
import re
from dataclasses import dataclass
from typing import Any

from codecot.exchange import Cost
from codecot.models.backend import Json
from codecot.models.errors import ContextOverflow, ModelError, RequestFailed, Unavailable
from codecot.models.refusals import refusal
from codecot.models.request import MAX_REPLY_CHARACTERS, MAX_TOKEN_COUNT, Reply, Request, estimate_tokens, well_formed

_BROKEN_OFF = {"error", "abort", "aborted", "insufficient_system_resource"}
_FILTERED = re.compile("content_filter|refusal|safety|recitation|blocklist|prohibited|spii|sensitive")


@dataclass(frozen=True)
class Completion:
    """One answer of a server.

    Attributes:
        replies: Each costs what it would have cost alone.
        billed: What the server counted, which has the prompt once.
        has_thoughts: The model thought before it answered.
        is_only_thoughts: A reply was taken from the thoughts, since the model ended without another.
    """

    replies: list[Reply]
    billed: Cost
    has_thoughts: bool = False
    is_only_thoughts: bool = False


@dataclass(frozen=True)
class _Choice:
    text: str
    thoughts: str
    ending: str
    error: Any
    tokens: int | None  # only our own engine counts each choice


def read_completion(fields: Json, request: Request, who: str, seconds: float) -> Completion:
    """Raises where `fields` holds a failure. Stored, that would be scored as a wrong answer."""
    if fields.get("error"):  # a gateway that has already sent 200 puts a failure in the body
        raise _late_failure(fields["error"], who)
    try:
        choices = [_choice(choice) for choice in fields["choices"]]
        usage = fields.get("usage") or {}
        prompt_count, completion_count, thought_count = _counts(usage)
        first = choices[0]
    except (LookupError, TypeError, AttributeError):
        raise Unavailable(f"{who} sent no chat completion. Check --base-url.") from None

    prompt_tokens = prompt_count or sum(estimate_tokens(message.content) for message in request.messages)
    shares = _shares(choices, completion_count)
    billed = Cost(requests=1, prompt_tokens=prompt_tokens, completion_tokens=sum(shares), seconds=round(seconds, 3))
    if failure := _failure(first, completion_count, who) or _shortened(request, prompt_count, fields, who):
        failure.billed = billed if prompt_count or completion_count else None
        raise failure

    version, replies = fields.get("model"), []
    for choice, tokens in zip(choices, shares, strict=True):
        if _failure(choice, completion_count, who):
            break  # it is asked again when it is needed
        replies.append(
            Reply(
                text=well_formed(choice.thoughts if _is_only_thoughts(choice) else choice.text),
                cut_off=choice.ending == "length",
                filtered=bool(_FILTERED.search(choice.ending)),
                prompt_tokens=prompt_tokens,
                completion_tokens=tokens,
                seconds=round(seconds / len(choices), 3),
                model_version=well_formed(version[:200]) if isinstance(version, str) else "",
            )
        )
    has_thoughts = bool(thought_count) or any(map(_has_thoughts, choices))
    return Completion(replies, billed, has_thoughts, any(map(_is_only_thoughts, choices)))


def is_broken_off(fields: Json) -> bool:
    """Whether `fields` holds a failure that another try may mend."""
    try:
        return isinstance(_failure(_choice(fields["choices"][0]), None, "The server"), Unavailable)
    except (LookupError, TypeError, AttributeError):
        return True


def withheld() -> Completion:
    """What stands for a request that a content filter refused outright."""
    reply = Reply(text="", filtered=True, prompt_tokens=0, completion_tokens=0, seconds=0)
    return Completion([reply], reply.cost)


def _choice(choice: Json) -> _Choice:
    message = choice.get("message") or {}
    text, thoughts = message.get("content") or "", message.get("reasoning_content") or message.get("reasoning") or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    if not isinstance(text, str):
        raise TypeError
    ending = "refusal" if message.get("refusal") else (choice.get("finish_reason") or "").lower()
    thoughts = thoughts if isinstance(thoughts, str) else ""
    return _Choice(text, thoughts, ending, choice.get("error"), _count(choice.get("completion_tokens")))


def _has_thoughts(choice: _Choice) -> bool:
    is_all_hidden = choice.ending == "length" and not choice.text
    return bool(choice.thoughts) or is_all_hidden or choice.text.lstrip().startswith(("<think", "[THINK]"))


def _is_only_thoughts(choice: _Choice) -> bool:
    return choice.ending == "stop" and bool(choice.thoughts) and not choice.text.strip()


def _failure(choice: _Choice, completion_count: int | None, who: str) -> ModelError | None:
    if choice.error or choice.ending in _BROKEN_OFF:
        return _late_failure(choice.error or choice.ending, who)
    if not (choice.text.strip() or choice.ending or completion_count):
        return Unavailable(f"{who} sent an empty answer, with no finish reason.")
    if max(len(choice.text), len(choice.thoughts)) > MAX_REPLY_CHARACTERS:
        return RequestFailed(
            f"{who} sent a reply of more than the limit of {MAX_REPLY_CHARACTERS:,} characters. "
            "Check that the server keeps to --max-tokens."
        )
    return None


def _late_failure(error: Any, who: str) -> ModelError:
    code = error.get("code") if isinstance(error, dict) else None
    has_status = isinstance(code, int) and 400 <= code < 600
    failure = refusal(code if has_status else 400, json.dumps({"error": error}), who=who, key_variable="its variable")  # type: ignore[arg-type]
    if has_status or type(failure) is not RequestFailed:
        return failure
    return Unavailable(f"{who} broke off its reply ({failure.said[:300]}).")


def _count(value: Any) -> int | None:
    is_count = isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= MAX_TOKEN_COUNT
    return int(value) if is_count else None


def _counts(usage: Json) -> tuple[int | None, int | None, int | None]:
    """The tokens of the prompt, of all that was written, and of the thoughts among that."""
    prompt, written, total = (_count(usage.get(f"{name}_tokens")) for name in ("prompt", "completion", "total"))
    thoughts = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    # xAI and Gemini leave the thoughts out of the completion's count, and bill them.
    if prompt and total and total - prompt > (written or 0):
        return prompt, total - prompt, thoughts
    if thoughts and not total and thoughts > (written or 0):
        return prompt, (written or 0) + thoughts, thoughts
    return prompt, written, thoughts


def _shares(choices: list[_Choice], total: int | None) -> list[int]:
    """The tokens of each choice. Servers count a batch as a whole, so its count is divided by length."""
    if all(choice.tokens for choice in choices):
        return [choice.tokens or 0 for choice in choices]
    texts = [choice.thoughts + choice.text for choice in choices]
    if total is None:
        return [estimate_tokens(text) for text in texts]
    lengths = [len(text) or 1 for text in texts]
    ends = [round(total * sum(lengths[:end]) / sum(lengths)) for end in range(len(lengths) + 1)]
    return [ends[index + 1] - ends[index] for index in range(len(lengths))]


def _shortened(request: Request, count: int | None, fields: Json, who: str) -> ModelError | None:
    """Ollama cuts a prompt down to its context, or to half of it, and shows that only in the count."""
    is_ollama = fields.get("system_fingerprint") == "fp_ollama"
    if count is None or count < (250 if is_ollama else 2000):
        return None
    prompt = "\n".join(message.content for message in request.messages)
    is_at_a_context_size = any(abs(count - 2**power) <= 3 for power in range(8, 21))
    # A word takes a token at the least.
    if count < len(re.findall(r"\w+", prompt)) or (is_ollama and is_at_a_context_size and len(prompt) > 4 * count):
        return ContextOverflow(
            f"Context overflow: {who} read only {count:,} tokens of a prompt of about {len(prompt) // 4:,}. "
            "Give it a longer context: for Ollama, start the server with OLLAMA_CONTEXT_LENGTH=16384."
        )
    return None
