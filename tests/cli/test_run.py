import contextlib
import gzip
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.scripted import CutOff, Raw, Refusal, block
from support.toy import CANONICAL_MARK, HIDDEN_MARK, toy_answer

from codecot.datasets import load_dataset
from codecot.storage.files import locked
from codecot.studies.run_folder import read_run

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def run(cli, toy_dataset, tmp_path):
    return lambda *flags, out="run": cli("run", "--dataset", toy_dataset, "--out", tmp_path / out, "--json", *flags)


def figures(finished, *names):
    return [json.loads(finished.out)[name] for name in names]


def test_a_run_is_graded_and_its_samples_score_the_same(run, cli, scripted, toy_dataset, tmp_path):
    finished = run(*scripted().flags)
    assert finished.code == 0
    assert figures(finished, "tasks", "passed", "pass@1") == [6, 4, pytest.approx(4 / 6)]
    scored = cli("score", tmp_path / "run" / "samples.jsonl", "--dataset", toy_dataset, "--json")
    assert figures(scored, "passed") == [4]


def test_a_flag_overrides_the_strategy(run, scripted):
    finished = run(*scripted().flags, "--strategy", "standard", "--shots", "2")
    recipe, passed = figures(finished, "recipe", "passed")
    assert (recipe["shots"], recipe["cot"], recipe["steps"], passed) == (2, False, 0, 2)


def test_no_hidden_test_or_canonical_solution_is_ever_sent(run, scripted):
    server = scripted()
    run(*server.flags, "--strategy", "guarded", "--steps", "3")
    sent = json.dumps([asked.body for asked in server.asked])
    assert set(server.purposes()) == {"draft", "tests", "refine"}
    assert HIDDEN_MARK not in sent
    assert CANONICAL_MARK not in sent


@pytest.mark.slow
def test_requests_do_not_depend_on_hidden_tests_at_all(cli, scripted, tmp_path):
    """Real HumanEval tasks, and the same with other hidden tests and solutions, send the very same requests."""
    blanked = tmp_path / "blanked.jsonl"
    rows = [vars(p.task) | {"test": "def check(candidate):\n    candidate()\n"} for p in load_dataset().problems[:12]]
    blanked.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def answer(asked):
        name = asked.function
        return block(f"assert {name}([]) == 1" if asked.purpose == "tests" else f"def {name}(*given):\n    return 0")

    def requests(dataset, out):
        server = scripted(answer)
        cli("run", *server.flags, "--dataset", dataset, "--limit", 12, "--strategy", "guarded", "--out", tmp_path / out)
        return sorted(json.dumps(asked.body) for asked in server.asked)

    sent = requests("humaneval", "real")
    assert len(sent) > 12 * 4
    assert sent == requests(blanked, "blanked")


def test_the_folder_explains_itself_and_holds_no_key(run, scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1234")
    assert run(*scripted(key="sk-secret-1234").flags).code == 0
    manifest = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (manifest["version"], manifest["settings"]["model"]["sampling"]["temperature"]) == (2, 0.8)
    assert {"codecot", "python", "dspy"} <= manifest["versions"].keys()
    assert [len(result.solution.attempts) for result in read_run(tmp_path / "run").results] == [1, 2, 2, 1, 2, 2]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"sk-secret" in path.read_bytes()]


def test_other_settings_in_the_same_folder_are_refused_by_name(run, scripted):
    server = scripted()
    run(*server.flags)
    finished = run(*server.flags, "--steps", "2")
    assert finished.code == 2
    assert "steps was 1 and is now 2" in finished.err


def test_a_folder_never_mixes_two_sets_of_weights(run, scripted, tmp_path):
    def swapped_midway(asked):
        if asked.function == "plus_3":
            server.weights = "other weights"
        return toy_answer(asked)

    server = scripted(swapped_midway)
    server.weights = "the first weights"
    flags = *server.flags, "--steps", 0, "--workers", 1
    stopped = run(*flags)
    assert (stopped.code, stopped.out, read_run(tmp_path / "run").results) == (1, "", [])

    server.answer = toy_answer
    assert all(figures(run(*flags), "complete", "model_revisions"))
    server.weights = "a third set"
    refused = run(*flags)
    assert (refused.code, "revision" in refused.err) == (2, True)


@pytest.mark.parametrize(("weights", "code", "kept"), [("the first weights", 130, 2), ("other weights", 1, 0)])
def test_ctrl_c_keeps_results_only_if_the_weights_are_still_the_same(
    run, scripted, tmp_path, monkeypatch, weights, code, kept
):
    def advance(result):
        seen.append(result)
        if len(seen) == 2:
            server.weights = weights
            raise KeyboardInterrupt

    server, seen = scripted(), []
    server.weights = "the first weights"
    monkeypatch.setattr("codecot.cli.progress.task_progress", lambda *_: contextlib.nullcontext(advance))
    stopped = run(*server.flags, "--steps", 0, "--limit", 2)
    assert (stopped.code, len(read_run(tmp_path / "run").results)) == (code, kept)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (["run"], ["run"]),
        (["ablate", "--grid", "shots=1"], ["ablate", "--grid", "cot=off"]),
    ],
)
def test_a_folder_takes_no_later_version_of_a_hosted_model(cli, scripted, toy_dataset, tmp_path, first, then):
    def answer(asked):
        if asked.function == "plus_1" and version == "gpt-4o-2024-05-13":
            return Refusal(400)
        return Raw({"model": version, "choices": [{"message": {"content": "No."}, "finish_reason": "stop"}]})

    server, version = scripted(answer, models=("gpt-4o",)), "gpt-4o-2024-05-13"
    flags = "--model", f"openai/gpt-4o@{server.url}", "--dataset", toy_dataset, "--limit", 2, "--out", tmp_path / "out"
    cli(*first, *flags, "--steps", 0)
    version = "gpt-4o-2024-08-06"
    stopped = cli(*then, *flags, "--steps", 0)
    assert (stopped.code, "--revision gpt-4o-2024-08-06" in stopped.err) == (1, True)
    assert not any(version in path.read_text() for path in (tmp_path / "out").rglob("results.jsonl"))


@pytest.mark.parametrize(
    ("tokens", "is_still_cut", "code", "asks"), [(96, False, 0, 1), (96, True, 1, 1), (2048, False, 0, 0)]
)
def test_an_older_folder_asks_again_where_the_context_cut_a_reply_off(
    cli, scripted, tmp_path, tokens, is_still_cut, code, asks
):
    kept = Path(shutil.copytree(FIXTURES / "run-v1", tmp_path / "kept"))
    choice = {"message": {"content": "```python\ndef plus_0("}, "finish_reason": "length"}
    short = Raw({"choices": [choice], "usage": {"prompt_tokens": 4000, "completion_tokens": 96}})
    server = scripted(lambda asked: short if is_still_cut else toy_answer(asked))
    manifest, results = kept / "run" / "run.json", kept / "run" / "results.jsonl"
    manifest.write_text(re.sub(r"http://[\d.:]+/v1", server.url, manifest.read_text()))
    rows = list(map(json.loads, results.read_text().splitlines()))
    draft = rows[0]["solution"]["exchanges"][0]
    draft["cut_off"], draft["cost"]["completion_tokens"] = True, tokens
    results.write_text("".join(json.dumps(row) + "\n" for row in rows))
    finished = cli("run", "--dataset", kept / "toy.jsonl", "--out", kept / "run", *server.flags)
    assert (finished.code, server.purposes().count("draft")) == (code, asks)
    assert len(read_run(kept / "run").results) == 2 - is_still_cut


def test_a_reply_that_the_servers_context_cut_off_is_not_a_wrong_answer(run, scripted):
    choice = {"message": {"content": "```python\ndef plus_0("}, "finish_reason": "length"}
    short = Raw({"choices": [choice], "usage": {"prompt_tokens": 4000, "completion_tokens": 96}})
    server = scripted(lambda asked: short if asked.function == "plus_0" else toy_answer(asked))
    finished = run(*server.flags, "--steps", 0, "--limit", 2)
    assert (finished.code, figures(finished, "tasks", "missing", "cut_off")) == (1, [1, 1, 0])
    assert "context" in finished.err


def test_only_replies_to_a_public_benchmark_are_exported_by_default(run, cli, scripted, tmp_path):
    flags = *scripted(lambda asked: "No.").flags, "--steps", 0, "--limit", 2
    run(*flags)
    cli("run", *flags, "--out", tmp_path / "humaneval")
    assert "2 replies" in cli("store", "export", tmp_path / "shared.jsonl").out
    assert "plus_0" not in (tmp_path / "shared.jsonl").read_text()


def test_a_mistyped_model_does_not_spoil_the_folder(run, scripted):
    server = scripted()
    mistyped = run("--model", "openai/scriptde", "--base-url", server.url)
    assert (mistyped.code, mistyped.out) == (2, "")
    assert run(*server.flags).code == 0


def test_someone_elses_samples_are_not_overwritten(run, scripted, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "samples.jsonl").write_text("mine")
    assert run(*scripted().flags).code == 2
    assert (tmp_path / "run" / "samples.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("refusal", "words"), [(Refusal(500), "Gave up"), (Refusal(400, "context length"), "overflow")]
)
def test_a_task_that_cannot_be_asked_is_not_scored(run, scripted, refusal, words):
    server = scripted(lambda asked: refusal if asked.function == "plus_0" else toy_answer(asked))
    finished = run(*server.flags)
    assert (finished.code, figures(finished, "tasks", "passed", "complete")) == (1, [5, 3, False])
    assert all(part in finished.err for part in ("Toy/0", words, "incomplete"))

    server.answer, server.asked = toy_answer, []
    assert figures(run(*server.flags), "passed", "complete") == [4, True]
    assert {asked.function for asked in server.asked} == {"plus_0"}


def test_an_outage_stops_the_run(run, scripted):
    server = scripted(lambda asked: Refusal(503))
    finished = run(*server.flags, "--workers", "1")
    assert (finished.code, finished.out) == (1, "")
    assert len({asked.function for asked in server.asked}) < 6


def test_empty_and_cut_off_replies_are_counted(run, scripted):
    server = scripted(lambda asked: "" if asked.function == "plus_0" else CutOff("```python\ndef f("))
    finished = run(*server.flags, "--strategy", "standard")
    assert figures(finished, "empty_replies", "cut_off", "passed") == [1, 5, 0]


def test_a_spent_budget_stops_and_running_again_continues(run, scripted):
    server = scripted()
    flags = *server.flags, "--price", "1000,1000", "--budget", "2.5"
    first = run(*flags)
    assert (first.code, "budget of $2.5 is spent" in first.err) == (1, True)
    assert figures(run(*flags), "passed", "complete") == [4, True]
    assert len(server.asked) == 16


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_after_an_interruption_only_the_request_in_flight_is_paid_again(run, scripted, toy_dataset, tmp_path, stop):
    reached, released = threading.Event(), threading.Event()

    def answer(asked):
        if len(server.asked) == 7:
            reached.set()
            released.wait()
        return toy_answer(asked)

    server = scripted(answer)
    command = [sys.executable, "-m", "codecot", "run", "--dataset", toy_dataset, "--out", tmp_path / "run"]
    with subprocess.Popen([*command, *server.flags, "--workers", "1"], stderr=subprocess.PIPE, text=True) as process:
        assert reached.wait(120)
        process.send_signal(stop)
        said = process.communicate(timeout=60)[1]
        assert "Traceback" not in said
        assert stop == signal.SIGKILL or "The same command continues it" in said
    released.set()
    assert "steps was 1 and is now 2" in run(*server.flags, "--steps", "2").err
    assert figures(run(*server.flags), "passed") == [4]
    assert len(server.asked) == 16 + 1


def test_an_export_replays_without_the_model(run, cli, scripted, tmp_path):
    server = scripted()
    recorded = run(*server.flags, "--max-tokens", "99")
    run(*server.flags, "--shots", "0", out="other")
    server.close()
    export = tmp_path / "replies.jsonl.gz"
    assert "16 replies" in cli("store", "export", export, "--from", tmp_path / "run").out

    replayed = run("--replay", export, "--store", tmp_path / "empty", out="replayed")
    assert figures(replayed, "passed", "cost") == figures(recorded, "passed", "cost")
    missing = run("--replay", export, "--shots", "0", out="missing")
    assert (missing.code, "has no reply" in missing.err) == (1, True)

    assert "Added 16 of 16" in cli("store", "import", export, "--store", tmp_path / "new").out
    assert run(*server.flags, "--max-tokens", "99", "--store", tmp_path / "new", out="imported").code == 0


@pytest.mark.slow
def test_an_export_without_prompts_replays_and_imports(run, cli, scripted, tmp_path):
    run(*scripted().flags)
    bare, again = tmp_path / "bare.jsonl", tmp_path / "again.jsonl"
    cli("store", "export", bare, "--all", "--no-prompts")
    assert "Add 1 to x" not in bare.read_text()
    assert figures(run("--replay", bare, out="replayed"), "passed") == [4]
    cli("store", "import", bare, "--store", tmp_path / "new")
    cli("store", "export", again, "--all", "--store", tmp_path / "new")
    assert again.read_text() == bare.read_text()


def test_a_replay_runs_the_code_again_and_explains_a_miss_by_python(run, cli, scripted, tmp_path):
    run(*scripted().flags, "--steps", "0")
    export = tmp_path / "replies.jsonl"
    cli("store", "export", export, "--all")
    rows = [json.loads(line) for line in export.read_text().splitlines()]
    for row in rows[1:]:
        row["python"], row["reply"]["text"] = "3.99.0", row["reply"]["text"].replace(" + 1\n```", "\n```")
    export.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert figures(run("--replay", export, "--steps", "0"), "passed") == [6]
    missed = run("--replay", export, out="more").err
    assert "recorded on Python 3.99.0" in missed
    assert "uv run --python 3.99.0" in missed


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not an export"),
        (gzip.compress(b"{}" * 999)[:20], "damaged"),
        (b'{"format": "codecot-replies", "version": 2}', "newer codecot"),
        (b'{"format": "codecot-replies", "version": 1}\n{"key": ', "line 2"),
        (b'{"format": "codecot-replies", "version": "1"}\n{"key": "a"}', "source: Field required"),
    ],
    ids=["empty", "truncated", "newer", "broken", "lacking"],
)
def test_a_bad_export_is_named(run, tmp_path, content, words):
    (tmp_path / "bad.gz").write_bytes(content)
    finished = run("--replay", tmp_path / "bad.gz")
    assert (finished.code, words in finished.err, "bad.gz" in finished.err) == (2, True, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shots", "9"], "shots cannot be 9"),
        (["--strategy", "best"], "Choose from"),
        (["--split", "dev"], "no split"),
    ],
)
def test_bad_flags_are_named(run, flags, words):
    finished = run(*flags)
    assert (finished.code, words in finished.err) == (2, True)


def test_a_folder_takes_one_command_at_a_time(run, scripted, tmp_path):
    server = scripted()
    with locked(tmp_path / "run"):
        refused = run(*server.flags)
    assert (refused.code, server.asked) == (2, [])
    assert "Another command is running" in refused.err


@pytest.mark.parametrize("name", ["run.json", "results.jsonl"])
def test_deeply_nested_json_in_the_folder_is_named_as_damage(run, scripted, tmp_path, name):
    flags = *scripted().flags, "--limit", 1
    run(*flags)
    (tmp_path / "run" / name).write_text("[" * 100_000, encoding="utf-8")
    assert "nested too deeply" in run(*flags).err


def test_a_version_1_folder_goes_on_unasked_and_is_graded_again(cli, scripted, tmp_path):
    kept = Path(shutil.copytree(FIXTURES / "run-v1", tmp_path / "kept"))
    server, manifest, results = scripted(), kept / "run" / "run.json", kept / "run" / "results.jsonl"
    manifest.write_text(re.sub(r"http://[\d.:]+/v1", server.url, manifest.read_text()))
    results.write_text(results.read_text().replace('"status": "passed"', '"status": "failed"'))
    finished = cli("run", "--dataset", kept / "toy.jsonl", "--out", kept / "run", "--json", *server.flags)
    assert (figures(finished, "passed"), server.asked) == ([2], [])


def test_version_1_files_still_open(cli, tmp_path):
    """They were written by `codecot run` against the scripted model."""
    kept = Path(shutil.copytree(FIXTURES / "run-v1", tmp_path / "kept"))
    stored = read_run(kept / "run")
    assert [(result.passed, len(result.solution.attempts)) for result in stored.results] == [(True, 1), (True, 2)]
    assert "5 replies" in cli("store", "export", tmp_path / "again.gz", "--all", "--store", kept / "store").out
    for export in (kept / "replies.jsonl.gz", tmp_path / "again.gz"):
        flags = "--dataset", kept / "toy.jsonl", "--out", kept / "run", "--replay", export, "--json"
        assert figures(cli("run", *flags), "passed") == [2]
