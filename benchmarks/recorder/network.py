"""Loads SmolLM2-1.7B's GGUF file for forward.c, and calls it."""

import ctypes
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

LAYERS, HEAD, WIDTH, VOCABULARY, CONTEXT, MOST_ROWS, PAGE, PAD = 24, 64, 2048, 49152, 8192, 516, 32, 16
PAGE_BYTES = LAYERS * 2 * WIDTH * PAGE * 2


@dataclass
class Piece:
    """A sequence's share of one pass. The logits after its last `wanted` tokens are returned."""

    tokens: list[int]
    position: int
    pages: list[int]
    wanted: int


class Network:
    def __init__(self, path: Path, pages: int) -> None:
        self._library = _compiled()
        reader = gguf.GGUFReader(path)
        tensors = {tensor.name.removesuffix(".weight"): np.asarray(tensor.data) for tensor in reader.tensors}
        if reader.fields["llama.block_count"].contents() != LAYERS or tensors["blk.0.attn_q"].shape != (WIDTH, 1152):
            raise SystemExit(f"{path} is not SmolLM2-1.7B at Q4_0, the only model that the recorder runs.")
        self._embeddings = tensors["token_embd"]
        self._arrays = []
        for layer in (f"blk.{number}." for number in range(LAYERS)):
            gate, up = (tensors[layer + name].reshape(-1, 32, 1152) for name in ("ffn_gate", "ffn_up"))
            self._arrays += [
                _panels(np.concatenate([tensors[layer + name] for name in ("attn_q", "attn_k", "attn_v")])),
                _panels(tensors[layer + "attn_output"]),
                _panels(np.stack([gate, up], axis=1).reshape(-1, 1152)),
                _panels(tensors[layer + "ffn_down"]),
                tensors[layer + "attn_norm"],
                tensors[layer + "ffn_norm"],
            ]
        rotations = _rotations(reader.fields["llama.rope.freq_base"].contents())
        self._cache = _aligned(pages * PAGE_BYTES).reshape(LAYERS * WIDTH // HEAD, pages, -1)
        self._arrays += [_panels(self._embeddings, bits=8), tensors["output_norm"], rotations, self._cache]
        self._weights = np.array([*(array.ctypes.data for array in self._arrays), pages], np.int64)
        self._logits = _aligned(MOST_ROWS * (VOCABULARY + PAD) * 4).view(np.float32).reshape(MOST_ROWS, -1)

    def copy_page(self, source: int, target: int) -> None:
        self._cache[:, target] = self._cache[:, source]

    def forward(self, pieces: list[Piece]) -> list[np.ndarray]:
        tables = [np.array(piece.pages, np.int32) for piece in pieces]
        tokens: list[int] = []
        wanted: list[int] = []
        sequences, logits = [], []
        for piece, table in zip(pieces, tables, strict=True):
            sequences.append((len(tokens), len(piece.tokens), piece.position, table.ctypes.data))
            tokens += piece.tokens
            logits.append(self._logits[len(wanted) : len(wanted) + piece.wanted, :VOCABULARY])
            wanted += range(len(tokens) - piece.wanted, len(tokens))
        embedded = gguf.dequantize(self._embeddings[tokens], gguf.GGMLQuantizationType.Q8_0)
        arrays = embedded, np.array(sequences, np.int64), np.array(wanted, np.int32)
        counted = [argument for array in arrays for argument in (array.ctypes, len(array))]
        self._library.forward(self._weights.ctypes, *counted, self._logits.ctypes)
        return logits


def _compiled() -> ctypes.CDLL:
    if not {"avx512_vnni", "avx512_bf16"} <= set(Path("/proc/cpuinfo").read_text().split()):
        raise SystemExit("The recorder needs a processor with AVX-512 VNNI and BF16. Without, use the local engine.")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=cooperlake", "-fopenmp", "-shared", "-fPIC", "-o", f"{folder}/forward.so"]
        subprocess.run(["gcc", *flags, Path(__file__).with_name("forward.c")], check=True)
        return ctypes.CDLL(f"{folder}/forward.so")


def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + 4096, np.uint8)
    return memory[-memory.ctypes.data % 4096 :][:size]


def _panels(rows: np.ndarray, bits: int = 4) -> np.ndarray:
    """Reorders Q4_0 or Q8_0 blocks into the panels that forward.c describes. No value changes."""
    blocks = rows.reshape(len(rows) // 32, 32, -1, 2 + 4 * bits).transpose(0, 2, 1, 3)  # [panel][block][output]
    scales, packed = blocks[..., :2], blocks[..., 2:]
    if bits == 4:
        values = np.concatenate([packed & 15, packed >> 4], axis=-1)
        values = values[:, :, :16] | values[:, :, 16:] << 4
    else:
        values = packed ^ 128
    quads = np.ascontiguousarray(values).view(np.uint32).swapaxes(2, 3)
    parts = [np.ascontiguousarray(part).view(np.uint8).reshape(*blocks.shape[:2], -1) for part in (scales, quads)]
    return np.concatenate(parts, axis=-1, out=_aligned(rows.nbytes).reshape(*blocks.shape[:2], -1))


def _rotations(base: float) -> np.ndarray:
    angles = np.outer(np.arange(CONTEXT), base ** -(np.arange(HEAD) // 2 * 2 / HEAD))
    return np.stack([np.cos(angles), np.sin(angles) * np.tile([-1, 1], HEAD // 2)], axis=1).astype(np.float32)
