import asyncio
import json
import os
import signal
import socket
import sys
import threading
from types import SimpleNamespace

import dask
import pytest
from distributed import LocalCluster
from support.toy import toy_answer

from codecot.cli.options import cluster
from codecot.errors import CodeCoTError
from codecot.studies import dask_executor
from codecot.studies.runner import default_workers

pytestmark = pytest.mark.slow


def local_cluster(workers, processes=False):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=3,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def two_machines():
    with local_cluster(2, processes=True) as machines:
        yield machines


def verdicts(folder):
    rows = map(json.loads, (folder / "results.jsonl").read_text(encoding="utf-8").splitlines())
    return [(row["task_id"], row["status"], row["message"], row["solution"]["attempts"]) for row in rows]


def test_score_gives_the_same_rows_on_a_cluster(cli, two_machines, toy_dataset, tmp_path):
    samples = tmp_path / "samples.jsonl"
    rows = [{"task_id": f"Toy/{n}", "completion": f"    return x + {m}\n"} for n in range(6) for m in range(3)]
    samples.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    command = "score", samples, "--dataset", toy_dataset, "--json", "--out"
    before = two_machines.scheduler.n_tasks

    here = cli(*command, tmp_path / "here.jsonl")
    there = cli(*command, tmp_path / "there.jsonl", "--scheduler", two_machines.scheduler_address)

    assert json.loads(there.out)["passed"] == 3
    assert there.out == here.out
    assert (tmp_path / "there.jsonl").read_bytes() == (tmp_path / "here.jsonl").read_bytes()
    assert two_machines.scheduler.n_tasks >= before + 18


def test_more_tasks_are_worked_on_with_a_larger_cluster(two_machines, scripted):
    model = scripted().connect()
    with cluster(two_machines.scheduler_address) as executor:
        assert (default_workers(model, None), default_workers(model, executor)) == (8, 12)


def test_optimize_gives_the_same_findings_on_a_cluster(cli, two_machines, scripted, toy_dataset, tmp_path):
    command = "optimize", *scripted().flags, "--dataset", toy_dataset, "--trials", 2, "--json", "--out"
    before = two_machines.scheduler.n_tasks
    there = json.loads(cli(*command, tmp_path / "there", "--scheduler", two_machines.scheduler_address).out)
    here = json.loads(cli(*command, tmp_path / "here").out)

    assert two_machines.scheduler.n_tasks > before
    for name in ("best", "test", "requests"):
        assert there[name] == here[name]
    assert [row | {"file": ""} for row in there["finalists"]] == [row | {"file": ""} for row in here["finalists"]]


def test_ablate_gives_the_same_cells_on_a_cluster(cli, two_machines, scripted, toy_dataset, tmp_path):
    command = "ablate", "--table", 3, *scripted().flags, "--dataset", toy_dataset, "--limit", 2, "--json", "--out"
    before = two_machines.scheduler.n_tasks
    there = json.loads(cli(*command, tmp_path / "there", "--scheduler", two_machines.scheduler_address).out)
    here = json.loads(cli(*command, tmp_path / "here").out)

    assert two_machines.scheduler.n_tasks > before
    assert [cell["passed"] for cell in there["cells"]] == [cell["passed"] for cell in here["cells"]]
    assert {cell["passed"] for cell in there["cells"]} == {1, 2}


def test_run_gives_the_same_results_when_a_worker_is_killed_midway(cli, two_machines, scripted, toy_dataset, tmp_path):
    victim, once = two_machines.workers[0].pid, threading.Lock()

    def answer(asked):
        if asked.purpose == "refine" and once.acquire(blocking=False):
            os.kill(victim, signal.SIGKILL)
        return toy_answer(asked)

    command = "run", *scripted(answer).flags, "--dataset", toy_dataset, "--steps", 2, "--json", "--out"
    there = cli(*command, tmp_path / "there", "--scheduler", two_machines.scheduler_address)
    cli(*command, tmp_path / "here")

    assert once.locked()
    assert (there.code, json.loads(there.out)["passed"]) == (0, 4)
    assert verdicts(tmp_path / "there") == verdicts(tmp_path / "here")


def test_a_call_whose_worker_dies_under_it_is_made_again(two_machines, tmp_path):
    def die_the_first_time(mark):
        if not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "second try"

    with cluster(two_machines.scheduler_address) as executor:
        assert executor.submit(die_the_first_time, tmp_path / "died").result() == "second try"


def test_results_that_are_slow_to_arrive_are_waited_for(monkeypatch):
    """As on a loaded machine: Dask fetches results in shared batches, and each takes longer than we wait at a time."""
    monkeypatch.setattr(dask_executor, "_LOOK_EVERY_SECONDS", 0.02)
    with local_cluster(1) as machines, cluster(machines.scheduler_address) as executor:
        gather = machines.scheduler.handlers["gather"]

        async def slowly(keys):
            await asyncio.sleep(0.2)
            return await gather(keys=keys)

        machines.scheduler.handlers["gather"] = slowly
        assert list(executor.map(abs, range(-20, 0), timeout=60)) == list(range(20, 0, -1))


def test_losing_every_worker_is_an_error_and_not_a_wait_for_ever(monkeypatch):
    monkeypatch.setattr(dask_executor, "NEXT_WORKER_SECONDS", 0)
    monkeypatch.setattr(dask_executor, "_LOOK_EVERY_SECONDS", 0.05)
    with local_cluster(1) as machines, cluster(machines.scheduler_address) as executor:
        machines.scale(0)
        machines.sync(machines._correct_state)
        with pytest.raises(CodeCoTError, match="lost all its workers"):
            executor.submit(abs, -1).result()


def test_losing_the_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_SECONDS", 1)
    soon = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
    with soon, local_cluster(1) as machines, cluster(machines.scheduler_address) as executor:
        machines.scale(0)
        machines.sync(machines._correct_state)
        waiting = executor.submit(abs, -1)
        machines.sync(machines.scheduler.close)
        with pytest.raises(CodeCoTError, match="The cluster failed"):
            waiting.result()


def test_a_cluster_that_cannot_be_used_is_explained(cli, monkeypatch, toy_dataset):
    monkeypatch.setattr(dask_executor, "CONNECT_SECONDS", 0.3)
    monkeypatch.setattr(dask_executor, "FIRST_WORKER_SECONDS", 0.1)

    def score(address):
        finished = cli("score", "--canonical", "--dataset", toy_dataset, "--scheduler", address)
        return f"{finished.code} {finished.err}"

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert "2 Error: No Dask scheduler answers" in score(f"tcp://127.0.0.1:{not_listening.getsockname()[1]}")
    assert "looks like tcp://host:8786" in score("nonsense://127.0.0.1")

    monkeypatch.setattr(dask_executor, "CONNECT_SECONDS", 10)
    with local_cluster(0) as machines:
        assert "has no workers" in score(machines.scheduler_address)
    with local_cluster(1) as machines:  # its worker is in this process, and sees what is patched here
        monkeypatch.setattr(dask_executor, "codecot", SimpleNamespace(__version__="99.0"))
        assert "Install codecot[dask] 99.0 on each" in score(machines.scheduler_address)
        monkeypatch.delattr("codecot.__version__")
        assert "lacks codecot" in score(machines.scheduler_address)

    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "Install the extra: codecot[dask]" in score("tcp://127.0.0.1:1")
