"""The names of runs, and the answer that is told with them."""

from dataclasses import replace
from pathlib import Path

import pytest

from codecot.recipe import STRATEGIES, Recipe, StoredRecipe
from codecot.studies.comparison import Answer
from codecot.studies.runs import recipe_name
from codecot.studies.study import read_study
from codecot.studies.summary import named, shown_names

STUDY = read_study(Path(__file__).parents[1] / "fixtures" / "study-v1")


def run_with(recipe, passes, tasks=20, **settings):
    """A run that passes its first tasks, and whose every answer costs the same."""
    model = next(iter(STUDY.runs.values()))
    ids = [f"Toy/{number}" for number in range(tasks)]
    results = [
        model.results[0].model_copy(update={"task_id": task_id, "status": "passed" if number < passes else "failed"})
        for number, task_id in enumerate(ids)
    ]
    changes = {"recipe": recipe, "task_ids": ids, **settings}
    return replace(model, settings=model.settings.model_copy(update=changes), results=results)


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        *((recipe, name) for name, recipe in STRATEGIES.items()),
        (Recipe(steps=3), "self-exam steps=3"),
        (Recipe(cot=False), "self-exam cot=off"),
        (Recipe(steps=0, shots=2), "vanilla shots=2"),
        (STRATEGIES["retry"].changed(ensemble=12, temperature=1.0), "retry ensemble=12 temperature=1.0"),
        (STRATEGIES["retry"].changed(ensemble=1, ladder="a:1+b:2"), "retry ladder=a:1+b:2"),
        (StoredRecipe(plan="short"), "self-exam plan=short"),
    ],
)
def test_a_recipe_goes_by_the_nearest_strategy(recipe, name):
    assert recipe_name(recipe) == name


def test_runs_are_told_apart_by_what_differs():
    runs = [run_with(Recipe(), 1), run_with(Recipe(), 1), run_with(Recipe(), 1, samples=3, cog="best.cog")]
    names = [run.name for run in named([replace(run, labels=(label,)) for run, label in zip(runs, "abc", strict=True)])]
    assert names == ["self-exam (a)", "self-exam (b)", "best.cog, 3 samples"]


def test_a_shared_run_keeps_every_label():
    (grid,) = STUDY.plan.experiments
    plan = STUDY.plan.model_copy(update={"experiments": [grid, grid.model_copy(update={"name": "again"})]})
    first, _ = replace(STUDY, plan=plan).distinct_runs(*plan.experiments)
    assert (first.name, first.labels) == ("vanilla", ("grid-steps, steps=0", "again, steps=0"))


def test_the_plain_prompt_is_the_baseline_and_an_incomplete_run_does_not_win():
    partial = run_with(Recipe(steps=2), 20)
    runs = [run_with(Recipe(), 14), run_with(STRATEGIES["standard"], 4), replace(partial, results=partial.results[:2])]
    answer = Answer(named(runs))
    assert (answer.best.name, answer.baseline.name) == ("self-exam", "standard")
    assert answer.caveats == ["An incomplete run cannot win, so finishing self-exam steps=2 may change this."]
    assert Answer(named([*runs[:2], replace(partial, results=[])])).caveats == answer.caveats
    assert answer.gain.endswith(
        "50.0 points more than the plain prompt (standard) at 20.0%, and beyond noise (p = 0.002)."
    )


def test_a_narrow_win_among_many_runs_is_called_possible_luck():
    runs = [run_with(Recipe(steps=steps), passes) for steps, passes in enumerate([4, 10, 5])]
    assert Answer(named(runs[:2])).caveats == []
    assert "As the best of 3 runs it may still be luck" in str(Answer(named(runs)))


def test_a_baseline_that_nothing_beats_is_the_answer():
    answer = Answer(named([run_with(STRATEGIES["standard"], 4), run_with(Recipe(), 3)]))
    assert answer.headline == "Nothing beat the plain prompt (standard), which passed 4 of 20 tasks (20.0%)."


def test_a_run_did_best_only_if_it_is_beyond_noise_of_every_other():
    runs = [run_with(STRATEGIES["standard"], 4), run_with(Recipe(), 14), run_with(Recipe(steps=2), 13)]
    assert Answer(named(runs[:2])).headline.startswith("self-exam did best")
    answer = Answer(named(runs))
    assert answer.headline.startswith("self-exam scored highest, but within noise of self-exam steps=2.")
    assert (answer.is_clear, answer.as_json()["within_noise_of"]) == (False, ["self-exam steps=2"])


def test_with_several_samples_costs_are_of_answers_and_a_leader_at_a_higher_k_is_named():
    def sampled(recipe, passes):
        runs = [run_with(recipe, count, samples=5) for count in passes]
        return replace(runs[0], results=[result for run in runs for result in run.results])

    answer = Answer(named([sampled(STRATEGIES["standard"], [12, 2, 2, 2, 2]), sampled(Recipe(), [5] * 5)]))
    assert "did best" not in answer.headline and "tokens an answer" in answer.cost
    assert answer.caveats == ["At pass@5, standard leads instead, with 60.0% against 25.0%."]
    assert answer.comparison.headings == ("Passed more often", "Passed less often")


def test_a_model_keeps_its_address_only_where_two_would_clash():
    names = ["openai/a@http://one/v1", "openai/a@http://two/v1", "openai/b@http://one/v1", "vertex_ai/c@20251001"]
    assert list(map(shown_names(names).get, names)) == [*names[:2], "openai/b", names[3]]
