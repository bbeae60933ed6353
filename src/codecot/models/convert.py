"""Converts Llama safetensors to a quantised GGUF file, one tensor at a time and without torch.

It refuses what it would convert wrongly. The output holds no name, path or date, so the same checkpoint gives the same
bytes on every machine.
"""

import contextlib
import json
import logging
import math
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import numpy.typing as npt
from gguf import GGMLQuantizationType as Quantisation
from rich.console import Console
from rich.progress import track
from safetensors import SafetensorError, safe_open

from codecot.errors import CodeCoTError, InputError

log = logging.getLogger(__name__)

# Smaller models are quick at eight bits, and have little accuracy to spare.
_FOUR_BITS_FROM_PARAMETERS = 1_000_000_000
_QUANTISATION_BLOCK = 32
_USE_GGUF = "Use a GGUF build of this model (local:OWNER/REPOSITORY-GGUF), or serve it yourself and pass --base-url."
# llama.cpp knows each way of splitting text by a name. A wrong name still runs, and quietly answers worse.
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_PRE_TOKENIZERS = {"smollm": [{"type": "Digits", "individual_digits": True}, _BYTE_LEVEL], "gpt-2": [_BYTE_LEVEL]}


class _Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    file: Path
    source_name: str

    def quantisation(self, bulk: Quantisation) -> Quantisation:
        if len(self.shape) == 1:
            return Quantisation.F32
        if self.shape[-1] % _QUANTISATION_BLOCK:
            return Quantisation.F16
        # An error in these goes straight into the choice of the next token.
        return Quantisation.Q8_0 if self.name in ("token_embd.weight", "output.weight") else bulk

    def load(self, head_width: int) -> npt.NDArray[np.float32]:
        with safe_open(self.file, "numpy") as stored:
            values: npt.NDArray[np.float32] = stored.get_tensor(self.source_name).astype(np.float32)
        if ".attn_q." in self.name or ".attn_k." in self.name:
            # Transformers rotates the two halves of a head against each other, and llama.cpp neighbouring rows.
            return values.reshape(-1, 2, head_width // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        return values


class Checkpoint:
    """All but the weights of a Transformers checkpoint. `metadata` has a value for each `add_` of gguf's writer."""

    def __init__(self, folder: Path, label: str) -> None:
        self.folder, self.label = folder, label
        try:
            config = self._read_json("config.json")
            self.metadata = self._read_shape(config) | self._read_vocabulary(config["vocab_size"])
        except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"the config or tokenizer of {label} is incomplete ({cause}). Fetch it again.") from error

    def convert(self, weights: list[Path], target: Path) -> None:
        """Writes `target` whole or not at all. The caller holds the lock."""
        tensors = self._list_tensors(weights)
        parameters = sum(math.prod(tensor.shape) for tensor in tensors)
        bulk = Quantisation.Q4_0 if parameters >= _FOUR_BITS_FROM_PARAMETERS else Quantisation.Q8_0
        plan = {tensor: tensor.quantisation(bulk) for tensor in tensors}
        sizes = {tensor: math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)) for tensor, kind in plan.items()}
        require_space(target.parent, sum(sizes.values()), f"convert {self.label}")
        log.info("Converting %s to GGUF at %s, once.", self.label, bulk.name)

        scratch = target.with_name("converting.tmp")  # one name, so that what a killed run left is overwritten
        try:
            with contextlib.closing(gguf.GGUFWriter(scratch, "llama")) as writer:
                writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{bulk.name}"])
                writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
                for name, value in self.metadata.items():
                    getattr(writer, f"add_{name}")(value)
                for tensor, kind in plan.items():
                    writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), sizes[tensor], kind)
                writer.write_header_to_file()
                writer.write_kv_data_to_file()
                writer.write_ti_data_to_file()
                for tensor, kind in track(plan.items(), "Converting", console=Console(stderr=True)):
                    writer.write_tensor_data(gguf.quantize(tensor.load(self.metadata["key_length"]), kind))
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        except OSError as error:  # NumPy reports a full disk without an errno
            raise CodeCoTError(
                f"could not write the converted model in {target.parent} ({error}). "
                "If the disk is full, free some space and run the same command again."
            ) from error
        finally:
            scratch.unlink(missing_ok=True)

    def _read_shape(self, config: dict[str, Any]) -> dict[str, Any]:
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if config.get("model_type") != "llama":
            raise self._unsupported(f"its architecture is {config.get('model_type')}, and only llama is converted")
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            raise self._unsupported("it scales its rotary embeddings")
        if config.get("quantization_config") or config.get("hidden_act", "silu") != "silu":
            raise self._unsupported("it is quantised already, or its activation is not SiLU")
        heads = int(config["num_attention_heads"])
        head_width = int(config.get("head_dim") or config["hidden_size"] // heads)
        return {
            "block_count": int(config["num_hidden_layers"]),
            "context_length": int(config["max_position_embeddings"]),
            "embedding_length": int(config["hidden_size"]),
            "feed_forward_length": int(config["intermediate_size"]),
            "head_count": heads,
            "head_count_kv": int(config.get("num_key_value_heads") or heads),
            **dict.fromkeys(("key_length", "value_length", "rope_dimension_count"), head_width),
            "rope_freq_base": float(config.get("rope_theta") or rope.get("rope_theta", 10_000)),
            "layer_norm_rms_eps": float(config["rms_norm_eps"]),
        }

    def _read_vocabulary(self, size: int) -> dict[str, Any]:
        tokenizer, settings = self._read_json("tokenizer.json"), self._read_json("tokenizer_config.json")
        model, splitter = tokenizer["model"], tokenizer.get("pre_tokenizer") or {}
        steps = splitter.get("pretokenizers", [splitter])
        for step in steps:
            step.pop("trim_offsets", None)
        pre_tokenizer = next((name for name, known in _PRE_TOKENIZERS.items() if known == steps), None)
        if not pre_tokenizer or model.get("type") != "BPE" or tokenizer.get("normalizer"):
            raise self._unsupported("its tokenizer is not the byte-level BPE of SmolLM or GPT-2")

        # The embedding may have more rows than there are tokens.
        tokens, types = [f"[PAD{number}]" for number in range(size)], [gguf.TokenType.UNUSED] * size
        for token, number in model["vocab"].items():
            tokens[number], types[number] = token, gguf.TokenType.NORMAL
        for added in tokenizer.get("added_tokens", ()):
            tokens[added["id"]] = added["content"]
            types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED

        template_file = self.folder / "chat_template.jinja"
        template = template_file.read_text("utf-8-sig") if template_file.exists() else settings.get("chat_template")
        if not isinstance(template, str):
            raise InputError(f"{self.label} has no chat template to follow instructions by. Use its Instruct version.")

        def special(role: str) -> int:
            token = settings.get(role) or settings["eos_token"]
            return tokens.index(token["content"] if isinstance(token, dict) else token)

        return {
            "tokenizer_model": "gpt2",
            "tokenizer_pre": pre_tokenizer,
            "token_list": tokens,
            "token_types": types,
            "token_merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]],
            "bos_token_id": special("bos_token"),
            "eos_token_id": special("eos_token"),
            "add_bos_token": False,  # the chat template writes every special token
            "chat_template": template,
        }

    def _list_tensors(self, weights: list[Path]) -> list[_Tensor]:
        layers, tensors = self.metadata["block_count"], {}
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
        for file in weights:
            try:
                with safe_open(file, "numpy") as stored:
                    shapes = {name: tuple(stored.get_slice(name).get_shape()) for name in stored.keys()}  # noqa: SIM118
            except SafetensorError as error:
                raise InputError(f"{file} is not a whole safetensors file ({error}). Fetch it again.") from error
            for source_name, shape in shapes.items():
                if source_name.endswith("rotary_emb.inv_freq"):  # derived from the config
                    continue
                if not (name := names.get_name(source_name, try_suffixes=(".weight", ".bias"))):
                    raise self._unsupported(f"{source_name} is no part of a Llama model")
                tensors[name] = _Tensor(name, shape, file, source_name)
        needed = ["token_embd", "output_norm", *(f"blk.{layer}.ffn_down" for layer in range(layers))]
        if missing := [name for name in needed if f"{name}.weight" not in tensors]:
            raise InputError(f"{self.label} lacks the tensor {missing[0]}. Fetch all of its safetensors files.")
        return sorted(tensors.values())

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes())
        except FileNotFoundError:
            raise self._unsupported(f"it has no {name}") from None
        except ValueError as error:
            raise InputError(f"{self.folder / name} is not valid JSON ({error}). Fetch it again.") from error

    def _unsupported(self, reason: str) -> InputError:
        return InputError(f"cannot convert {self.label}: {reason}. {_USE_GGUF}")


def require_space(folder: Path, size: int, purpose: str) -> None:
    """Fails before minutes of work, not after them."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise CodeCoTError(
            f"the disk is too full to {purpose}: that takes {size / 1e6:,.0f} MB in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Free some space, or set XDG_CACHE_HOME to a folder on another disk."
        )
