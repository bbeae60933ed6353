import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from codecot.models import local


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    folder = tmp_path / "models"
    monkeypatch.setattr(local, "models_folder", lambda: folder)
    return folder


@pytest.fixture
def checkpoint(tmp_path):
    """A one-layer Llama with random weights, as Transformers saves it."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path / "checkpoint"
    folder.mkdir()
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĠĠ", "12"]
    merges = [("Ġ", "Ġ"), ("1", "2")]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}"
    settings = {"eos_token": "<|im_end|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
    config = {
        "model_type": "llama",
        "vocab_size": 264,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
    }
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    shapes = {
        "embed_tokens": (264, 64),
        "norm": 64,
        "layers.0.input_layernorm": 64,
        "layers.0.post_attention_layernorm": 64,
        **{f"layers.0.self_attn.{part}_proj": (64, 64) for part in "qkvo"},
        **{f"layers.0.mlp.{part}_proj": (64, 64) for part in ("gate", "up", "down")},
    }
    random = np.random.default_rng(0)
    tensors = {
        f"model.{name}.weight": random.normal(size=shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


class ScriptedHub(BaseHTTPRequestHandler):
    """The two routes of the model hub that we use. `server.repos` maps a name to its files, or to an HTTP status."""

    def do_GET(self):
        self.server.requests.append(self.path)
        repo, _, name = self.path.partition("?")[0].removeprefix("/api/models").strip("/").partition("/resolve/")
        files = self.server.repos.get(repo, 403)
        if isinstance(files, int):
            status, body = files, b"{}"
        elif name:
            status, body = 200, files[name.partition("/")[2]]
        else:
            siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
            status, body = 200, json.dumps({"id": repo, "sha": "a" * 40, "siblings": siblings}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path, empty_cache):
    from huggingface_hub import hf_api

    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHub) as server:
        server.repos, server.requests = {}, []
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
