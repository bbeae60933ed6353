"""`score` gives the same result however the samples and tasks were saved, and by whichever harness."""

import gzip
import json
import zipfile
from pathlib import Path

import pandas
import pytest

from codecot.datasets import load_dataset

# Written by inspect-ai 0.3.298's write_eval_log, from three made-up replies.
INSPECT = Path(__file__).parents[1] / "fixtures" / "inspect"
DATASET = load_dataset()
PROMPTS = {name: DATASET.find(name).task.prompt for name in ("HumanEval/23", "HumanEval/53")}
BODIES = {
    "HumanEval/23": ['    é = "a,b;\t"\n    return len(string)\n'],
    "HumanEval/53": ["    return x + y\n", ""],
}
PROGRAMS = {name: [PROMPTS[name] + body for body in bodies] for name, bodies in BODIES.items()}
ROWS = [{"task_id": name, "completion": body} for name, bodies in BODIES.items() for body in bodies]
FRAME = pandas.DataFrame(ROWS)
TASKS = [
    {
        "task_id": "NA",
        "prompt": "def f():\n",
        "entry_point": "f",
        "test": "assert f() == 1",
        "canonical_solution": None,
    },
    {
        "task_id": "007",
        "prompt": 'def g():\n    """Say "a", then b."""\n',
        "entry_point": "g",
        "test": "assert g() == 2\n",
        "canonical_solution": "    return 2\n",
    },
]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save_to_disk(rows, path):
    import datasets

    datasets.Dataset.from_list(rows).save_to_disk(path)


def evalplus_folder(path):
    for name, programs in PROGRAMS.items():
        (path / name.replace("/", "_")).mkdir(parents=True)
        for number, program in enumerate(programs):
            (path / name.replace("/", "_") / f"{number}.py").write_text(program, encoding="utf-8")
    (path / "eval_results.json").write_text("{}", encoding="utf-8")


def lm_evaluation_harness(path):
    rows = [
        {"doc_id": 0, "doc": {"task_id": name}, "resps": [BODIES[name]], "filtered_resps": [programs], "filter": kind}
        for kind in ("create_test", "another")
        for name, programs in PROGRAMS.items()
    ]
    path.write_text(lines(rows), encoding="utf-8")


SAVERS = {
    "CSV": lambda path: FRAME.to_csv(path),
    "CSV from a German spreadsheet": lambda path: path.write_bytes(
        ("sep=;\r\n" + FRAME.to_csv(sep=";", index=False, lineterminator="\r\n") + ";\r\n").encode("utf-8-sig")
    ),
    "tabs in UTF-16, under a title": lambda path: path.write_bytes(
        ("My run\n\n" + FRAME.to_csv(sep="\t", index=False, header=["Task ID", " Completion"])).encode("utf-16")
    ),
    "gzipped CSV": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv().encode())),
    "Parquet": lambda path: FRAME.assign(at=pandas.Timestamp("2025-01-01")).to_parquet(path),
    "save_to_disk": lambda path: save_to_disk(ROWS, path),
    "EvalPlus": evalplus_folder,
    "lm-evaluation-harness": lm_evaluation_harness,
    "bigcode": lambda path: path.write_text(json.dumps([*PROGRAMS.values()]), encoding="utf-8"),
    "LiveCodeBench": lambda path: path.write_text(
        json.dumps([{"question_id": name, "code_list": programs} for name, programs in PROGRAMS.items()]),
        encoding="utf-8",
    ),
    "Inspect's archive": lambda path: path.write_bytes((INSPECT / "log.eval").read_bytes()),
    "Inspect's JSON": lambda path: path.write_bytes((INSPECT / "log.json").read_bytes()),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_every_layout_of_samples_gives_the_same_score(cli, tmp_path, save):
    save(tmp_path / "samples")
    summary = json.loads(cli("score", tmp_path / "samples", "--json", "--out", tmp_path / "out.jsonl").out)
    assert (summary["tasks"], summary["samples"], summary["passed"], summary["pass@1"]) == (2, 3, 2, 0.75)
    assert cli("compare", tmp_path / "out.jsonl", tmp_path / "out.jsonl").code == 0


def test_every_layout_of_tasks_gives_the_same_data_set(tmp_path):
    (tmp_path / "plain").write_text(lines(TASKS), encoding="utf-8")
    pandas.DataFrame(TASKS).to_csv(tmp_path / "csv")
    pandas.DataFrame(TASKS).to_parquet(tmp_path / "parquet")
    save_to_disk(TASKS, tmp_path / "folder")
    names = [*map(str, tmp_path.iterdir()), f"hf:{tmp_path / 'folder'}"]
    assert (len(names), len({load_dataset(name).sha256 for name in names})) == (5, 1)


def test_lists_without_ids_go_by_their_order_only_if_there_is_one_for_each_task(cli, tmp_path):
    (tasks := tmp_path / "tasks").write_text(lines(TASKS), encoding="utf-8")
    (path := tmp_path / "generations.json").write_text('[["f = lambda: 1"], ["g = lambda: 2"]]', encoding="utf-8")
    assert json.loads(cli("score", path, "--dataset", tasks, "--json").out)["passed"] == 2
    assert "2 lists of programs and no task ids, and humaneval has 164" in cli("score", path).err


def workbook(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")


UNREAD = {
    "in one JSON object, with 'task_id', 'completion'": FRAME.to_json,
    "in one JSON object, with 'columns', 'index', 'data'": lambda path: FRAME.to_json(path, orient="split"),
    "in one JSON object, with '0', '1', '2'": lambda path: FRAME.to_json(path, orient="index"),
    "without column names": lambda path: FRAME.to_json(path, orient="values"),
    "in one JSON object, with 'samples'": lambda path: path.write_text(json.dumps({"samples": ROWS}), encoding="utf-8"),
    "Excel workbook": workbook,
    "a pickle": FRAME.to_pickle,
    "Parquet data is damaged": lambda path: path.write_bytes(FRAME.to_parquet()[:-9]),
    "zip data is damaged": lambda path: path.write_bytes((INSPECT / "log.eval").read_bytes()[:-40]),
    "neither EvalPlus's": Path.mkdir,
    "line 2: the row is not valid CSV": lambda path: path.write_bytes(b"task_id,completion\n53,f(a, b)\n"),
    "line 3: the row is not valid CSV": lambda path: path.write_bytes(b'task_id,completion\n53,a\n53,"cut\nshort'),
    "Save it as UTF-8": lambda path: path.write_bytes(FRAME.to_csv().encode("cp1252")),
}


@pytest.mark.slow
@pytest.mark.parametrize(("complaint", "save"), UNREAD.items(), ids=UNREAD)
def test_a_layout_that_is_not_read_is_named(cli, tmp_path, complaint, save):
    save(tmp_path / "samples")
    result = cli("score", tmp_path / "samples")
    assert (result.code, result.out) == (2, "")
    assert complaint in " ".join(result.err.split())


def test_results_never_replace_a_spreadsheet(cli, tmp_path):
    FRAME.to_csv(path := tmp_path / "samples.csv")
    assert cli("score", path, "--out", path).code == 2
    assert path.read_bytes() == FRAME.to_csv().encode()


def test_a_log_of_mbpp_is_not_taken_for_humaneval(cli, tmp_path):
    row = {"doc_id": 0, "doc": {"task_id": 11, "test_list": ["assert f()"]}, "filtered_resps": [["def f(): return 1"]]}
    (path := tmp_path / "samples.jsonl").write_text(lines([row]), encoding="utf-8")
    result = cli("score", path)
    assert result.code == 2 and "--dataset mbpp:full" in result.err
