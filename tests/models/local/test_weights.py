import hashlib
import json
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from codecot.errors import CodeCoTError, InputError
from codecot.models import local
from codecot.models.local import resolve_local

pytestmark = pytest.mark.usefixtures("empty_cache")

QWEN, QWEN_FILE = local.DEFAULT.rsplit("/", 1)


@pytest.fixture
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("codecot"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("codecot"), "propagate", False)
    caplog.set_level(logging.INFO, "codecot")
    return caplog


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8")


def test_local_is_the_default_model_and_then_needs_no_hub(hub):
    hub.repos[QWEN] = {QWEN_FILE: b"GGUF qwen", "other-q8_0.gguf": b"GGUF other"}
    model = resolve_local("local")
    assert (model.name, model.path.read_bytes()) == (f"local:{local.DEFAULT}", b"GGUF qwen")
    hub.requests.clear()
    assert resolve_local("local") == resolve_local(model.name) == model
    assert hub.requests == []


def test_a_refused_default_falls_back_aloud_and_for_good(hub, checkpoint, notices):
    hub.repos[local.FALLBACK] = files_of(checkpoint)
    model = resolve_local("local")
    assert model.name == f"local:{local.FALLBACK}"
    assert "refused the default model" in notices.text
    hub.repos[QWEN] = {QWEN_FILE: b"GGUF qwen"}
    resolve_local(f"local:{local.DEFAULT}")
    model.path.unlink()
    assert resolve_local("local") == model


@pytest.mark.parametrize("status", [429, 503, None])
def test_an_outage_is_no_refusal(hub, checkpoint, status):
    hub.repos.update({QWEN: status, local.FALLBACK: files_of(checkpoint)})
    if status is None:
        hub.shutdown()
        hub.server_close()
    with pytest.raises(CodeCoTError, match=r"could not get Qwen.*Check the connection") as failure:
        resolve_local("local")
    assert failure.value.exit_code == 1
    assert local.read_index()["choices"].get("local") is None


def test_a_gguf_repository_gives_its_usual_file_or_the_named_one(hub):
    hub.repos["me/m"] = {f"m-{kind}.gguf": b"GGUF" + kind.encode() for kind in ("F16", "Q4_K_M", "Q8_0")}
    assert resolve_local("local:me/m").name == "local:me/m/m-Q4_K_M.gguf"
    assert resolve_local("local:me/m/m-F16.gguf").path.read_bytes() == b"GGUFF16"
    hub.requests.clear()
    assert resolve_local("local:me/m").path.read_bytes() == b"GGUFQ4_K_M"
    assert hub.requests == []


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("local:", "names no local model"),
        ("local:missing.gguf", "no file or folder missing.gguf"),
        ("local:weights/missing.gguf", "no file or folder"),
        ("local:page.gguf", "not a GGUF file"),
        ("local:empty", "neither a GGUF file"),
        ("local:me/private", r"refused me/private \(HTTP 403\)"),
        ("local:me/two", "Name one, as in local:me/two/a.gguf"),
        ("local:me/two/c.gguf", "Its GGUF files: a.gguf, b.gguf"),
        ("local:me/split", "one part of a split model"),
        ("local:me/text", "neither a GGUF file"),
    ],
)
def test_a_wrong_name_is_explained(hub, tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(tmp_path)
    Path("page.gguf").write_bytes(b"<html>")
    Path("empty").mkdir()
    hub.repos["me/two"] = {"a.gguf": b"GGUF", "b.gguf": b"GGUF"}
    hub.repos["me/split"] = {"a-00001-of-00002.gguf": b"GGUF"}
    hub.repos["me/text"] = {"README.md": b""}
    with pytest.raises(InputError, match=message):
        resolve_local(spec)


def test_identity_is_the_content_not_the_place(tmp_path):
    first, second = tmp_path / "a.gguf", tmp_path / "my models" / "b.gguf"
    second.parent.mkdir()
    for path in (first, second):
        path.write_bytes(b"GGUF one")
    identity = "gguf:" + hashlib.sha256(b"GGUF one").hexdigest()
    assert resolve_local(f"local:{first}").identity == resolve_local(f"local:{second.parent}").identity == identity
    first.write_bytes(b"GGUF other")
    assert resolve_local(f"local:{first}").identity != identity


def test_conversion_happens_once_and_gives_the_same_bytes_anywhere(checkpoint, tmp_path, empty_cache, notices):
    with ThreadPoolExecutor() as pool:
        (model,) = set(pool.map(resolve_local, [f"local:{checkpoint}"] * 3))
    assert notices.text.count("Converting") == 1
    shutil.rmtree(empty_cache)
    assert resolve_local(f"local:{checkpoint.rename(tmp_path / 'moved')}").identity == model.identity


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, checkpoint):
    edit_json(checkpoint / "config.json", model_type="qwen2")
    hub.repos["me/m"] = files_of(checkpoint)
    with pytest.raises(InputError, match=r"architecture is qwen2.*Use a GGUF build"):
        resolve_local("local:me/m")
    assert not any("safetensors" in request for request in hub.requests)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"rope_scaling": {"rope_type": "llama3"}}, "rotary"),
        ("config.json", {"hidden_size": None}, "incomplete"),
        ("config.json", {"num_hidden_layers": 2}, "lacks the tensor blk.1"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "its tokenizer"),
        ("tokenizer_config.json", {"chat_template": None}, "Instruct version"),
        ("config.json", None, "not valid JSON"),
        ("model.safetensors", None, "not a whole safetensors file"),
    ],
)
def test_a_checkpoint_that_would_convert_wrongly_is_refused(checkpoint, empty_cache, file, changes, message):
    if changes:
        edit_json(checkpoint / file, **changes)
    else:
        (checkpoint / file).write_bytes((checkpoint / file).read_bytes()[:-9])
    with pytest.raises(InputError, match=message):
        resolve_local(f"local:{checkpoint}")
    assert not list(empty_cache.glob("*.gguf"))


def test_a_full_disk_is_found_before_the_work(hub, checkpoint, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2))
    hub.repos["me/m"] = {"m.gguf": b"GGUF"}
    for spec in ("local:me/m", f"local:{checkpoint}"):
        with pytest.raises(CodeCoTError, match="disk is too full"):
            resolve_local(spec)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_disk_that_fills_midway_leaves_nothing_behind(checkpoint, empty_cache):
    empty_cache.mkdir()
    (empty_cache / "converting.tmp").symlink_to("/dev/full")
    with pytest.raises(CodeCoTError, match="could not write the converted model"):
        resolve_local(f"local:{checkpoint}")
    assert not list(empty_cache.glob("*.gguf"))
    assert resolve_local(f"local:{checkpoint}").path.exists()


def test_an_index_of_version_1_opens_and_a_newer_or_damaged_one_is_explained(empty_cache):
    empty_cache.mkdir()
    index = Path(shutil.copy(Path(__file__).parents[2] / "fixtures/model-index-v1.json", empty_cache / "index.json"))
    assert local.read_index()["choices"].get("local") == "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    edit_json(index, version=2)
    with pytest.raises(InputError, match="Upgrade codecot"):
        resolve_local("local")
    index.write_bytes(b"{")
    with pytest.raises(InputError, match="damaged"):
        resolve_local("local")


def test_a_checkpoint_converts_to_the_same_bytes_as_in_release_0_1(checkpoint):
    """Stored and recorded replies are filed under this hash."""
    assert (
        resolve_local(f"local:{checkpoint}").identity
        == "gguf:e6e384d4f859b161ba5964d4e63d00fba2098f833771225603b7d5ee51837bae"
    )
