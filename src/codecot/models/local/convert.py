"""Converts Llama safetensors to a quantised GGUF file, one tensor at a time and without torch.

The output holds no name, path or date, so the same checkpoint gives the same bytes on every machine.
"""

import contextlib
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import numpy.typing as npt
from gguf import GGMLQuantizationType as Quantisation
from rich.console import Console
from rich.progress import track
from safetensors import SafetensorError, safe_open

from codecot.errors import CodeCoTError, InputError
from codecot.models.local.cache import require_space
from codecot.models.local.checkpoint import Checkpoint

# Smaller models are quick at eight bits, and have little accuracy to spare.
_FOUR_BITS_FROM_PARAMETERS = 1_000_000_000
_QUANTISATION_BLOCK = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Tensor:
    file: Path
    source_name: str
    name: str
    shape: tuple[int, ...]


def convert(checkpoint: Checkpoint, weights: Sequence[Path], target: Path) -> None:
    """Writes `target` whole or not at all. The caller holds the lock."""
    tensors = _list_tensors(checkpoint, weights)
    parameters = sum(math.prod(tensor.shape) for tensor in tensors)
    bulk = Quantisation.Q4_0 if parameters >= _FOUR_BITS_FROM_PARAMETERS else Quantisation.Q8_0
    plan = [(tensor, _quantisation(tensor, bulk)) for tensor in tensors]
    sizes = [math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)) for tensor, kind in plan]
    require_space(target.parent, sum(sizes), f"convert {checkpoint.label}")
    log.info("Converting %s to GGUF at %s, once.", checkpoint.label, bulk.name)

    scratch = target.with_name("converting.tmp")  # one name, so that what a killed run left is overwritten
    try:
        with contextlib.closing(gguf.GGUFWriter(scratch, "llama")) as writer:
            _describe(writer, checkpoint, bulk)
            for (tensor, kind), size in zip(plan, sizes, strict=True):
                writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor, kind in track(plan, "Converting", console=Console(stderr=True)):
                writer.write_tensor_data(gguf.quantize(_load(tensor, checkpoint), kind))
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


def _list_tensors(checkpoint: Checkpoint, weights: Sequence[Path]) -> list[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, checkpoint.layers)
    tensors = {}
    for file in weights:
        try:
            with safe_open(file, "numpy") as stored:
                shapes = {name: tuple(stored.get_slice(name).get_shape()) for name in stored.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{file} is not a whole safetensors file ({error}). Fetch it again.") from error
        for source_name, shape in shapes.items():
            if source_name.endswith("rotary_emb.inv_freq"):  # derived from the config
                continue
            name = names.get_name(source_name, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise InputError(f"cannot convert {checkpoint.label}: {source_name} is no part of a Llama model.")
            tensors[name] = _Tensor(file, source_name, name, shape)
    needed = ["token_embd", "output_norm", *(f"blk.{layer}.ffn_down" for layer in range(checkpoint.layers))]
    if missing := [name for name in needed if f"{name}.weight" not in tensors]:
        raise InputError(f"{checkpoint.label} lacks the tensor {missing[0]}. Fetch all of its safetensors files.")
    return [tensors[name] for name in sorted(tensors)]


def _quantisation(tensor: _Tensor, bulk: Quantisation) -> Quantisation:
    if len(tensor.shape) == 1:
        return Quantisation.F32
    if tensor.shape[-1] % _QUANTISATION_BLOCK:
        return Quantisation.F16
    # An error in these goes straight into the choice of the next token.
    return Quantisation.Q8_0 if tensor.name in ("token_embd.weight", "output.weight") else bulk


def _load(tensor: _Tensor, checkpoint: Checkpoint) -> npt.NDArray[np.float32]:
    with safe_open(tensor.file, "numpy") as stored:
        values: npt.NDArray[np.float32] = stored.get_tensor(tensor.source_name).astype(np.float32)
    if ".attn_q." in tensor.name or ".attn_k." in tensor.name:
        # Transformers rotates the two halves of a head against each other, and llama.cpp neighbouring rows.
        halves = values.reshape(-1, 2, checkpoint.head_width // 2, *values.shape[1:])
        return halves.swapaxes(1, 2).reshape(values.shape)
    return values


def _describe(writer: gguf.GGUFWriter, checkpoint: Checkpoint, bulk: Quantisation) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{bulk.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(checkpoint.layers)
    writer.add_context_length(checkpoint.context_tokens)
    writer.add_embedding_length(checkpoint.width)
    writer.add_feed_forward_length(checkpoint.feed_forward_width)
    writer.add_head_count(checkpoint.heads)
    writer.add_head_count_kv(checkpoint.kv_heads)
    writer.add_key_length(checkpoint.head_width)
    writer.add_value_length(checkpoint.head_width)
    writer.add_rope_dimension_count(checkpoint.head_width)
    writer.add_rope_freq_base(checkpoint.rope_base)
    writer.add_layer_norm_rms_eps(checkpoint.norm_epsilon)

    vocabulary = checkpoint.vocabulary
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types(vocabulary.token_types)
    writer.add_token_merges(vocabulary.merges)
    writer.add_bos_token_id(vocabulary.bos)
    writer.add_eos_token_id(vocabulary.eos)
    writer.add_add_bos_token(False)  # the chat template writes every special token
    writer.add_chat_template(vocabulary.chat_template)
