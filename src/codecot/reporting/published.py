"""The figures of Huang et al., "CodeCoT and Beyond" (2023), in percent. They are quoted, never measured here."""

from codecot.studies.experiments import INLINE, Experiment
from codecot.studies.names import short_model_name
from codecot.studies.study import StudyPlan

SOURCE = 'Huang et al., "CodeCoT and Beyond: Learning to Program and Test like a Developer" (2023)'
TASKS = 164

# By table, then model and k: pass@k for each of the table's cells, in their order. A short row ends early in the paper.
PUBLISHED: dict[str, dict[tuple[str, int], tuple[float, ...]]] = {
    "table2": {
        ("gpt-3.5-turbo-0301", 1): (52.44, 65.24, 67.07),
        ("gpt-3.5-turbo-0301", 5): (82.85, 85.36, 87.19),
        ("gpt-3.5-turbo-0301", 10): (87.19, 89.02, 90.24),
        ("gpt-3.5-turbo-0613", 1): (67.68, 69.51, 70.73),
        ("gpt-3.5-turbo-0613", 5): (86.15, 86.99, 89.43),
        ("gpt-3.5-turbo-0613", 10): (89.63, 90.24, 92.07),
        ("palm-2-codechat-bison", 1): (42.49, 41.46, 43.29),
        ("palm-2-codechat-bison", 5): (52.64, 51.09, 51.52),
        ("palm-2-codechat-bison", 10): (56.10, 54.27, 54.87),
        ("claude-instant-1", 1): (51.70, 53.00, 56.09),
        ("claude-instant-1", 5): (69.02, 70.75, 77.56),
        ("claude-instant-1", 10): (74.39, 77.44, 82.32),
        ("text-davinci-002", 1): (38.41, 45.12, 51.21),
        ("text-davinci-003", 1): (57.92, 59.15, 66.46),
        ("GPT-4", 1): (74.39, 84.15, 86.58),
    },
    "table3": {
        ("gpt-3.5-turbo-0301", 1): (65.24, 67.07, 68.29, 70.73, 72.56, 75.61),
        ("gpt-3.5-turbo-0613", 1): (69.51, 70.73, 71.34, 75.00, 77.44, 78.67),
        ("claude-instant-1", 1): (53.00, 56.09, 58.53, 62.80, 67.07, 67.07),
        ("palm-2-codechat-bison", 1): (41.52, 43.29, 43.29),
    },
    "table4": {
        ("gpt-3.5-turbo-0613", 1): (69.51, 73.17, 70.73, 79.27),
        ("gpt-3.5-turbo-0301", 1): (65.24, 68.29, 67.07, 73.17),
        ("claude-instant-1", 1): (53.00, 54.88, 56.09, 59.76),
        ("palm-2-codechat-bison", 1): (41.46, 41.46, 43.29, 41.46),
    },
}


def published_for(experiment: Experiment) -> dict[tuple[str, int], tuple[float, ...]]:
    return PUBLISHED.get(experiment.name.removesuffix(INLINE), {})


def has_the_papers_tasks(plan: StudyPlan) -> bool:
    return plan.dataset == "humaneval" and len(plan.task_ids) == TASKS


def is_comparable(plan: StudyPlan, published_model: str) -> bool:
    """Whether the study ran that very model on the paper's tasks."""
    names = (short_model_name(model.name).lower() for model in plan.models)
    return has_the_papers_tasks(plan) and published_model.lower() in names


def how_tests_were_written(experiment: Experiment) -> str:
    if experiment.name.endswith(INLINE):
        return "Our model wrote its tests in the same reply as its code, as the paper's did."
    return (
        "Our TestWriter sees only the task. The paper's model wrote its tests in the same reply as its code, "
        "as ours does with --inline-tests."
    )


def notes_on(plan: StudyPlan) -> list[str]:
    """What must stand beside published rows."""
    notes = [f"Published rows were not measured here. They are from {SOURCE}, which gives no temperature or interval."]
    if not has_the_papers_tasks(plan):
        notes.append(
            f"Ours is not the whole of HumanEval. The published figures are on its {TASKS} tasks, "
            "and so cannot be compared with ours."
        )
    return notes
