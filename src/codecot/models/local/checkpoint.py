"""Reads a Transformers checkpoint's settings and tokenizer, and refuses what we would convert wrongly."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import TokenType

from codecot.errors import InputError

_USE_GGUF = "Use a GGUF build of this model (local:OWNER/REPOSITORY-GGUF), or serve it yourself and pass --base-url."

# llama.cpp knows each way of splitting text by a name. A wrong name still runs, and quietly answers worse.
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTE_LEVEL],
    "gpt-2": [_BYTE_LEVEL],
}


@dataclass(frozen=True)
class Vocabulary:
    pre_tokenizer: str
    tokens: list[str]
    token_types: list[TokenType]
    merges: list[str]
    bos: int
    eos: int
    chat_template: str


@dataclass(frozen=True)
class Checkpoint:
    label: str
    layers: int
    width: int
    feed_forward_width: int
    heads: int
    kv_heads: int
    head_width: int
    context_tokens: int
    norm_epsilon: float
    rope_base: float
    vocabulary: Vocabulary


def read_checkpoint(folder: Path, label: str) -> Checkpoint:
    try:
        config = _read_json(folder / "config.json", label)
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if config.get("model_type") != "llama":
            raise _unsupported(label, f"its architecture is {config.get('model_type')}, and only llama is converted")
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            raise _unsupported(label, "it scales its rotary embeddings")
        if config.get("quantization_config") or config.get("hidden_act", "silu") != "silu":
            raise _unsupported(label, "it is quantised already, or its activation is not SiLU")
        heads = int(config["num_attention_heads"])
        return Checkpoint(
            label=label,
            layers=int(config["num_hidden_layers"]),
            width=int(config["hidden_size"]),
            feed_forward_width=int(config["intermediate_size"]),
            heads=heads,
            kv_heads=int(config.get("num_key_value_heads") or heads),
            head_width=int(config.get("head_dim") or config["hidden_size"] // heads),
            context_tokens=int(config["max_position_embeddings"]),
            norm_epsilon=float(config["rms_norm_eps"]),
            rope_base=float(config.get("rope_theta") or rope.get("rope_theta", 10_000)),
            vocabulary=_read_vocabulary(folder, label, config),
        )
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            f"the config or tokenizer of {label} is incomplete ({type(error).__name__}: {error}). Fetch it again."
        ) from error


def _read_vocabulary(folder: Path, label: str, config: dict[str, Any]) -> Vocabulary:
    tokenizer = _read_json(folder / "tokenizer.json", label)
    settings = _read_json(folder / "tokenizer_config.json", label)
    pre_tokenizer = _name_pre_tokenizer(tokenizer)
    if pre_tokenizer is None:
        raise _unsupported(label, "its tokenizer is not the byte-level BPE of SmolLM or GPT-2")

    # The embedding may have more rows than there are tokens.
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    types = [TokenType.UNUSED] * len(tokens)
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number], types[number] = token, TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        tokens[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED

    template_file = folder / "chat_template.jinja"
    template = template_file.read_text("utf-8-sig") if template_file.exists() else settings.get("chat_template")
    if not isinstance(template, str):
        raise InputError(f"{label} has no chat template, so it cannot follow instructions. Use its Instruct version.")

    def special(role: str) -> int:
        token = settings.get(role) or settings["eos_token"]
        return tokens.index(token["content"] if isinstance(token, dict) else token)

    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    return Vocabulary(pre_tokenizer, tokens, types, merges, special("bos_token"), special("eos_token"), template)


def _name_pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    if tokenizer["model"].get("type") != "BPE" or tokenizer.get("normalizer"):
        return None
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in splitter.get("pretokenizers", [splitter])
    ]
    return next((name for name, known in _PRE_TOKENIZERS.items() if known == steps), None)


def _read_json(path: Path, label: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise _unsupported(label, f"it has no {path.name}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Fetch it again.") from error


def _unsupported(label: str, reason: str) -> InputError:
    return InputError(f"cannot convert {label}: {reason}. {_USE_GGUF}")
