import json

import pytest
from support.misled import misled_answer
from support.scripted import block
from support.toy import toy_problem

from codecot.datasets import load_dataset
from codecot.errors import InputError
from codecot.pipeline.workflow import ProgramSpec
from codecot.recipe import STRATEGIES
from codecot.studies.audit import SHARES, Audit
from codecot.studies.runner import Runner
from codecot.studies.statistics import pass_rate


@pytest.fixture
def audited(scripted, toy_dataset):
    def make(strategy="self-exam", answer=misled_answer, samples=1):
        dataset = load_dataset(str(toy_dataset))
        runner = Runner(scripted(answer).connect(), dataset)
        return Audit(runner.run(runner.settings(ProgramSpec(STRATEGIES[strategy]), dataset.problems, samples)), dataset)

    return make


def counts(found):
    return [(found.figures[share]["count"], found.figures[share]["total"]) for share in SHARES]


def test_every_way_that_tests_mislead_is_counted(audited):
    found = audited()
    assert counts(found) == [(3, 12), (3, 12), (3, 6), (1, 3), (1, 2), (2, 3), (1, 2)]
    assert found.figures["wrong_code_passed"]["interval"] == pytest.approx(pass_rate([1, 0, 0]).interval)


def test_samples_count_their_shared_tests_once_and_do_not_narrow_the_interval(audited):
    found = audited(samples=2)
    assert counts(found)[:4] == [(3, 12), (3, 12), (3, 6), (2, 6)]
    assert found.figures["wrong_code_passed"]["interval"] == pytest.approx(pass_rate([1, 0, 0]).interval)


def test_the_guard_breaks_no_right_draft_and_examples_are_not_audited(audited):
    found = audited("guarded")
    assert (
        found.figures["wrong_tests"]["total"],
        found.figures["right_code_failed"]["count"],
        found.figures["right_code_broken"]["count"],
    ) == (12, 2, 0)


@pytest.mark.parametrize("strategy", ["self-exam", "guarded"])
def test_the_same_tests_get_the_same_figures_whether_or_not_the_examples_ran(audited, toy_dataset, strategy):
    toy_dataset.write_text(json.dumps(toy_problem(0)), encoding="utf-8")
    tests = block("assert plus_0(10) == 10\nassert plus_0(1) == 1\nassert plus_0(2) == 3")
    found = audited(strategy, lambda asked: tests if asked.purpose == "tests" else misled_answer(asked))
    assert counts(found)[:2] == [(1, 3), (1, 2)]


def test_a_wrong_example_is_named_even_where_the_model_wrote_no_tests(audited, toy_dataset):
    tasks = [toy_problem(0), toy_problem(1)]
    tasks[1]["prompt"] = tasks[1]["prompt"].replace("11", "12")
    toy_dataset.write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
    found = audited("retry")
    assert (found.figures["tasks"], found.figures["wrong_examples"]) == (0, ["Toy/1"])


def test_tasks_that_cannot_be_judged_are_left_out_and_counted(audited, toy_dataset):
    tasks = [toy_problem(number) for number in range(6)]
    tasks[3]["canonical_solution"], tasks[4]["canonical_solution"] = None, "    return 0\n"
    toy_dataset.write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
    found = audited(answer=lambda a: "None." if (a.purpose, a.function) == ("tests", "plus_0") else misled_answer(a))
    assert (found.figures["tasks"], counts(found)[0]) == (4, (1, 6))
    assert (found.figures["right_code_failed"]["count"], found.figures["right_code_broken"]["count"]) == (
        1,
        1,
    )  # task 3 needs no canonical one
    assert next(found.notes()) == (
        "Left out: 1 task without generated tests; 1 task whose canonical solution fails; "
        "the tests, but not the drafts, of 1 task without a canonical solution."
    )


@pytest.mark.slow
def test_a_test_too_slow_for_the_canonical_solution_is_not_called_wrong(audited, toy_dataset):
    task = toy_problem(0) | {"canonical_solution": "    while x < 0: pass\n    return x\n"}
    toy_dataset.write_text(json.dumps(task), encoding="utf-8")
    tests = block("assert plus_0(-1) == -1\nassert plus_0(1) == 1")
    found = audited(answer=lambda asked: tests if asked.purpose == "tests" else misled_answer(asked))
    assert (found.figures["slow_tests"], counts(found)[0]) == (1, (0, 1))


def test_another_data_set_is_refused(scripted, toy_dataset):
    runner = Runner(scripted().connect(), load_dataset(str(toy_dataset)))
    run = runner.run(runner.settings(ProgramSpec(STRATEGIES["vanilla"]), runner.dataset.problems[:1]))
    with pytest.raises(InputError, match="hash differs"):
        Audit(run, load_dataset())
