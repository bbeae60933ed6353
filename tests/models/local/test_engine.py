import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

import codecot
from codecot.errors import InputError
from codecot.exchange import Message
from codecot.models.convert import Checkpoint
from codecot.models.local import LocalModel, LocalServer, available_cores, resolve_local, start_engine
from codecot.models.request import Request

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODE = "def f(x):\n\n        return  x*12345 +   0.5e-10\t# it's naïve 数 🙂  \r\n    1  22 \n<|im_end|>"

# Starts the engine from a thread that ends, lets a fork use it and exit, and then waits to be told how to die.
PARENT = """
import json, os, select, signal, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from codecot.models.local import LocalModel, start_engine

model = LocalModel("local:tiny", "tiny", Path(sys.argv[1]))
with ThreadPoolExecutor() as pool:
    (engine,) = set(pool.map(start_engine, [model] * 3))
if os.fork() == 0:
    sys.exit(start_engine(model) != engine)
assert os.wait()[1] == 0
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
print(json.dumps({"address": engine.address, "key": engine.key}), flush=True)
while not select.select([sys.stdin], [], [], 0.05)[0]:  # a blocking read would miss a signal that came just before it
    pass
"""


@contextlib.contextmanager
def private_engine(weights):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("codecot.models.local.available_cores", lambda: 1)  # tests share their cores with each other
        engine = start_engine(weights)
    try:
        yield engine
    finally:
        engine.stop()


def call(engine, path, body=None, key=None):
    request = urllib.request.Request(
        engine.address + path,
        json.dumps(body).encode() if body else None,
        {"Authorization": f"Bearer {key or engine.key}", "Origin": "http://example.test"},
    )
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        assert not response.headers["Access-Control-Allow-Origin"]
        return response.status, json.load(response)


def chat(engine, text, **settings):
    body = {"messages": [{"role": "user", "content": text}], "max_completion_tokens": 8, "temperature": 0, "id_slot": 0}
    return call(engine, "/v1/chat/completions", body | settings)[1]


def content(reply):
    return reply["choices"][0]["message"]["content"]


def wait_until_closed(engine):
    port = int(engine.address.rpartition(":")[2])
    with pytest.raises(ConnectionError):
        for _ in range(1200):
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.05)


@pytest.fixture
def tiny(checkpoint, empty_cache):
    return resolve_local(f"local:{checkpoint}")


def test_the_server_is_private_and_knows_its_limits(tiny, checkpoint):
    with private_engine(tiny) as engine:
        assert engine.address.startswith("http://127.0.0.1:")
        assert (engine.context_tokens, call(engine, "/props")[1]["total_slots"]) == (512, 16)
        assert engine.key not in repr(engine)
        assert engine.key not in "".join(command_lines())
        assert call(engine, "/v1/models", key="wrong")[0] == 401
        assert call(engine, "/")[0] == 404
        assert chat(engine, "x" * 600)["error"]["type"] == "exceed_context_size_error"

        sampling = call(engine, "/props")[1]["default_generation_settings"]["params"]
        assert [sampling[name] for name in ("top_k", "top_p", "min_p", "repeat_penalty")] == [0, 1, 0, 1]
        expected = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).encode(CODE).ids
        assert call(engine, "/tokenize", {"content": CODE})[1]["tokens"] == expected
    wait_until_closed(engine)


def test_the_context_is_known_wherever_the_file_states_it(checkpoint, tmp_path):
    settings = Checkpoint(checkpoint, "tiny")
    settings.metadata = {"description": "x" * 2_000_000} | settings.metadata
    settings.convert([checkpoint / "model.safetensors"], tmp_path / "late.gguf")
    with private_engine(LocalModel("local:late", "late", tmp_path / "late.gguf")) as engine:
        assert engine.context_tokens == 512


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            line = path.read_text(encoding="latin-1")
            if "engine_process.py" in line:
                yield line


@pytest.mark.slow
def test_prefixes_stay_cached_while_kinds_of_request_alternate(tiny):
    def cached(kind, task):
        # All share their start, as they would a system prompt.
        messages = [{"role": "user", "content": "s" * 60 + kind * 120 + task * 40}]
        return server.post({"messages": messages, "max_tokens": 1, "grammar": 'root ::= "x"'})["timings"]["cache_n"]

    with private_engine(tiny):
        server = LocalServer(tiny)
        server.check()
        for kind in "dtr":
            cached(kind, "a")
        counts = [cached(kind, task) for kind, task in ("db", "tb", "rb", "rc")]
    assert len(set(counts)) == 1 and counts[0] >= 180


def test_further_drafts_are_written_in_growing_batches_and_counted_one_by_one(tiny):
    def draft(sample):
        messages, later = [Message(role="user", content="Hello")], range(sample + 1, 12)
        settings = {"temperature": 2, "max_tokens": 12, "options": {"grammar": "root ::= [a-z]{3,9}"}}
        return model.ask(Request(messages=messages, sample=sample, upcoming=later, **settings), "draft")

    with private_engine(tiny):
        model = codecot.connect(tiny.name)
        drafts = [draft(sample) for sample in range(1, 12)]
    assert model.spent.requests == 2 and len({each.reply for each in drafts}) == 11
    assert [each.cost.completion_tokens for each in drafts] == [len(each.reply) + 1 for each in drafts]
    assert model.spent.completion_tokens == sum(each.cost.completion_tokens for each in drafts)


def test_without_llama_cpp_the_local_model_is_refused_before_a_download(tiny, monkeypatch, scripted):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    monkeypatch.setattr("codecot.models.local._fetch", pytest.fail)
    for name in ("local", tiny.name):
        with pytest.raises(InputError, match="needs the xllamacpp package"):
            codecot.connect(name).check()
    scripted().connect().check()


@pytest.mark.slow
def test_the_engine_outlives_threads_forks_and_ctrl_c_but_not_its_parent(tiny):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT, tiny.path], process_group=0, **pipes) as parent:
        engine = SimpleNamespace(**json.loads(parent.stdout.readline()))
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == b"interrupted\n"
        assert call(engine, "/health") == (200, {"status": "ok"})
        parent.kill()
        parent.wait()
        wait_until_closed(engine)
        assert b"Traceback" not in parent.stderr.read()


@pytest.mark.slow
def test_a_cut_off_file_is_explained_with_the_end_of_the_log(tiny, tmp_path):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(tiny.path.read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"(?s)cannot load .*cut.gguf.*log ends:.*corrupted or incomplete"):
        start_engine(resolve_local(f"local:{cut}"))


def test_threads_follow_affinity_shared_cores_and_container_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    assert available_cores(tmp_path) == 4
    for file, text, cores in [
        ("devices/system/cpu/cpu0/topology/thread_siblings_list", "0-1\n", 4),
        ("devices/system/cpu/cpu1/topology/thread_siblings_list", "0-1\n", 3),
        ("fs/cgroup/cpu.max", "max 100000\n", 3),
        ("fs/cgroup/cpu.max", "150000 100000\n", 2),
    ]:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text, encoding="ascii")
        assert available_cores(tmp_path) == cores


@pytest.mark.real_model
def test_converted_smollm2_tokenises_codes_and_samples_rightly(empty_cache):
    from huggingface_hub import snapshot_download

    # Converted afresh, or a conversion cached earlier would hide a fault in the converter.
    folder = snapshot_download(SMOL, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])
    with private_engine(resolve_local(f"local:{folder}")) as engine:
        assert engine.context_tokens == 8192
        expected = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(CODE).ids
        assert call(engine, "/tokenize", {"content": CODE})[1]["tokens"] == expected

        # Copying names in order takes working positions, so it fails if the q and k rows are not permuted.
        stub = {"prompt": 'def add(left, right):\n    """Return the sum of left and right."""', "temperature": 0}
        assert "return left + right" in call(engine, "/completion", stub | {"n_predict": 8})[1]["content"]

        chat(engine, "Invent a name.", max_completion_tokens=1)  # every sample then starts from the same cached state
        first, again, other = (content(chat(engine, "Invent a name.", temperature=1, seed=seed)) for seed in (1, 1, 2))
        assert first == again != other
