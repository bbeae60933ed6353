"""The result of a search, as `search.json` stores it and as the terminal and the HTML page word it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, Field, field_validator

from codecot.errors import InputError
from codecot.exchange import Record
from codecot.recipe import AnyRecipe, Value, spell
from codecot.reporting.tables import Table, as_text
from codecot.storage.files import read_manifest, write_atomically
from codecot.studies.comparison import compare
from codecot.studies.run_folder import RUN_MANIFEST, read_run
from codecot.studies.runs import Run, RungResult, recipe_name
from codecot.studies.statistics import Mean, dollars
from codecot.studies.summary import evidence_text, short_model_name
from codecot.wording import counted

VERSION = 3
SEARCH_MANIFEST = "search.json"
BEST = "best.cog"
FRONT = "front"

# The rivals that the winner meets on the test tasks, the hardest first. A role is also the name of its run's folder.
RIVALS = {
    "any-single": "the strongest single model retrying, at any cost",
    "single": "the strongest single model retrying at no more cost",
    "strategy": "the strongest named strategy",
    "standard": "a plain prompt",
}


class Count(Record):
    passed: int | float
    tasks: int = Field(ge=1)

    def __str__(self) -> str:
        return f"{self.passed:g}/{self.tasks}"


class Row(Record):
    """A recipe that ran on the train tasks, and perhaps on the val tasks."""

    recipe: AnyRecipe
    name: str = Field(default_factory=lambda fields: recipe_name(fields["recipe"]))
    model: str
    train: Count
    val: Count | None = None
    cost: float  # for one of those tasks, in the search's unit
    expected: float | None = None  # its passes, less the luck of the order in which the drafts came
    file: str | None = None  # its `.cog` file, from the search's folder
    flags: list[str] = Field(default_factory=lambda fields: ["--model", fields["model"]])  # that the file needs

    @field_validator("file")
    @classmethod
    def _from_the_folder(cls, path: str | None) -> str | None:
        """The stored path starts where the search was run, and the folder may have moved since."""
        name = path and PurePosixPath(path).name
        return name if name in (None, BEST) else f"{FRONT}/{name}"


class Effect(Record):
    """The change in the pass rate when `knob` goes from `before` to `after`, over so many pairs and train tasks."""

    knob: str
    before: Value
    after: Value
    difference: float
    interval: tuple[float, float]
    pairs: int
    tasks: int

    @property
    def certain_part(self) -> float:
        """How far the interval keeps from zero; negative if it holds zero."""
        return max(self.interval[0], -self.interval[1])


class Tested(Record):
    """How a recipe did on the test tasks. Its cost is for one task, in the search's unit. Intervals are 95%."""

    passed: int
    tasks: int
    interval: tuple[float, float]
    cost: float
    cost_interval: tuple[float, float]
    median_seconds: float
    p95_seconds: float

    @staticmethod
    def of(run: Run, unit: str) -> "Tested":
        each, score = run.unit_cost, run.scores.pass_at()
        assert score
        cost = Mean(*(part / 1000 for part in each.dollars)) if unit == "dollars" and each.dollars else each.tokens
        return Tested(
            passed=run.scores.passed,
            tasks=run.scores.tasks,
            interval=score.interval,
            cost=cost.value,
            cost_interval=cost.interval,
            median_seconds=each.median_seconds,
            p95_seconds=each.p95_seconds,
        )


class Rival(Record):
    """A rival on the test tasks. `fixed`, `broken` and `difference` go from it to the winner."""

    role: str
    recipe: AnyRecipe
    model: str
    file: str | None
    tested: Tested
    fixed: int
    broken: int
    difference: float
    interval: tuple[float, float]
    p: float
    within_noise: bool
    noise: str  # those two in words

    @property
    def title(self) -> str:
        return RIVALS.get(self.role, self.role)

    @property
    def outcome(self) -> str:
        return f"{self.fixed} fixed, {self.broken} broken, {self.noise}"

    @property
    def is_beaten(self) -> bool:
        return self.difference > 0 and not self.within_noise


class SearchResult(BaseModel):
    """What both optimizers find. The fields are those of `codecot optimize --json`: add one, but rename none."""

    optimizer: str = "codecot optimize"
    dataset: str = ""
    best: AnyRecipe  # the winner's
    model: str
    models: list[str]
    workflow: str | None = None
    recipes_evaluated: int
    recipes_in_space: int = 0
    ladders_compared: int = 0
    endings: dict[str, int] = {}
    requests: int = 0
    allowance: int = 0
    cost_unit: str
    max_cost: float | None = None
    max_seconds: float | None = None
    finalists: list[Row] = Field(min_length=1)  # those within the caps that ran on val too, the winner first
    front: list[Row] = Field(min_length=1)  # the Pareto front on train, the cheapest first
    trials: list[Row] = []  # all that ran on every train task
    cheaper: Row | None = None  # the strongest finalist within noise of the winner at under half its cost
    knobs: list[Effect] = []
    unmeasured_knobs: list[str] = []
    winners_tested: int = 0
    unasked: dict[str, str] = {}
    study: str = ""

    test_runs: dict[str, str] = {}  # the folders of the winner ("best") and each rival; several roles may share one
    tested: Tested | None = None
    cap_held: bool | None = None
    seconds_held: bool | None = None
    rivals: list[Rival] = []
    rungs: list[RungResult] = []
    evidence: dict[str, float] = {}
    used_examples: bool = False
    test: dict[str, Any] | None = None  # the winner against `standard`, as `codecot compare --json` gives it
    strategy: dict[str, Any] | None = None

    @property
    def winner(self) -> Row:
        return self.finalists[0]

    def add_tests(self, places: dict[str, str], runs: Mapping[str, Run]) -> None:
        """Takes in the figures of the test runs. `places` gives each role's folder, and `runs` each folder's run."""
        answered = {role: runs[place] for role, place in places.items() if place in runs and runs[place].results}
        if not (best := answered.get("best")):
            return
        self.test_runs, self.tested = places, Tested.of(best, self.cost_unit)
        self.cap_held = self.tested.cost <= self.max_cost if self.max_cost else None
        self.seconds_held = self.tested.p95_seconds <= self.max_seconds if self.max_seconds else None
        self.rungs, self.evidence, self.used_examples = best.rungs, best.evidence, best.used_examples
        self.unasked |= {task.task_id: task.why for run in runs.values() for task in run.unanswered}
        files = {(row.recipe, row.model): row.file for row in self.trials}
        for role in RIVALS:
            if not (own := answered.get(role)) or not (change := compare(own.scores, best.scores)):
                continue
            if role == "standard":
                self.test = change.as_json()
            elif role == "strategy" and self.strategy:
                self.strategy["test"] = change.as_json()
            if own is not best and not self._rival_as(role):
                recipe, model = own.settings.recipe, own.settings.model.name
                rival = Rival(
                    role=role,
                    recipe=recipe,
                    model=model,
                    file=files.get((recipe, model)),
                    tested=Tested.of(own, self.cost_unit),
                    fixed=len(change.fixed),
                    broken=len(change.broken),
                    noise=change.noise(),
                    **{name: getattr(change, name) for name in ("difference", "interval", "p", "within_noise")},
                )
                self.rivals.append(rival)

    def as_json(self, folder: Path) -> dict[str, Any]:
        """Gives each file's path from where the command ran, and leaves out what a row does not have."""
        facts = self.model_dump(mode="json")
        for row in filter(None, [*facts["finalists"], *facts["front"], *facts["trials"], facts["cheaper"]]):
            row["file"] = row["file"] and str(folder / row["file"])
            for name in [name for name, value in row.items() if value is None]:
                del row[name]
        return facts

    def command(self, file: Path) -> list[str]:
        """Returns the command that serves the winner from this file."""
        return ["codecot", "serve", "--cog", str(file), *self.winner.flags]

    def in_words(self, folder: Path) -> str:
        """Words it all for the terminal, with what to deploy last."""
        endings = ", ".join(f"{count} {ending}" for ending, count in self.endings.items())
        overview = [
            *[f"Worked out {self.ladders_compared:,} ladders from stored drafts."] * bool(self.ladders_compared),
            f"Tried {self.recipes_evaluated} of {self.recipes_in_space:,} distinct recipes ({endings}).",
            f"They used {self.requests:,} requests, stored or fresh, of an allowance of {self.allowance:,}.",
        ]
        tables = [[f"{t.title}:", as_text(t).rstrip(), *t.notes] for t in self.tables().values() if t.rows]
        plain = self._rival_as("standard")
        advice = "The winner, not shown to beat a plain prompt" if plain and not plain.is_beaten else "Deploy"
        answer = [
            *self.verdict(folder),
            f"{advice}: {self.words(self.winner)}.",
            f"Its file is {folder / BEST}. `run`, `solve` and `fix` take the same flags as this:",
            f"  {shlex.join(self.command(folder / BEST))}",
        ]
        return "\n\n".join("\n".join(lines) for lines in [overview, *tables, self.caveats(), answer] if lines)

    def words(self, row: Row | Rival, *, with_model: bool = True) -> str:
        """Describes a recipe. The model writes no tests for a task that has the user's."""
        words = row.recipe.in_words()
        if "user tests" in self.evidence:
            others = r" or \g<0>" * ("generated tests" in self.evidence)
            words = re.sub("the model's tests|tests written with the draft", f"your tests{others}", words)
        return f"{short_model_name(row.model)}, {words}" if with_model and not row.recipe.ladder else words

    def verdict(self, folder: Path = Path()) -> list[str]:
        """Says how the winner did on the test tasks. Any rival that it is not ahead of comes first."""
        untested = "No test task was scored, so nothing shows that the winner is ahead. Its scores flatter it."
        lines = list(self._on_test(self.tested, folder)) if self.tested else [untested]
        if (row := self.cheaper) and row.file:
            share = f"{row.cost / self.winner.cost:.0%} of its cost: {self.words(row)}"
            lines.append(f"On train and val, {folder / row.file} is within noise of the winner for {share}.")
        return lines

    def _on_test(self, own: Tested, folder: Path) -> Iterator[str]:
        roles = {role for role, place in self.test_runs.items() if place == self.test_runs["best"]}
        if "standard" in roles:
            yield "Nothing was ahead of a plain prompt: the winner is standard itself."
        elif roles & {"single", "any-single"}:
            yield "Nothing was ahead of one model retrying: the winner is just that."
        for rival in sorted(self.rivals, key=lambda rival: rival.is_beaten):
            standing = "ahead of" if rival.is_beaten else "not ahead of" if rival.within_noise else "behind"
            cost = f", for {own.cost / rival.tested.cost:.2f} times the cost" if rival.tested.cost else ""
            over = ", and is over the cap" * bool(self.max_cost and rival.tested.cost > self.max_cost)
            file = f" That rival is {folder / rival.file}{over}." if rival.file and not rival.is_beaten else ""
            yield f"The winner is {standing} {rival.title}: {rival.outcome}{cost}.{file}"
        score = Mean(own.passed / own.tasks, *own.interval)
        yield f"It passed {own.passed} of {counted(own.tasks, 'test task')}, which had no part in the choice: {score}."
        low, high = (self._amount(bound).removesuffix(" tokens") for bound in own.cost_interval)
        held = _held(own.cost, self.max_cost, self._amount(self.max_cost)) if self.max_cost else ""
        yield f"There it cost {self._amount(own.cost)} {self._per} (95% interval {low} to {high}).{held}"
        held = _held(own.p95_seconds, self.max_seconds, f"{self.max_seconds:g} s") if self.max_seconds else ""
        seconds = f"{own.median_seconds:,.1f} s at the median, and {own.p95_seconds:,.1f} s at the 95th percentile"
        yield f"A task's requests took {seconds}.{held}"

    def caveats(self) -> list[str]:
        """Says what a reader must know before quoting the result."""
        notes = []
        if self.used_examples:
            notes.append(
                "The winner executed the tasks' examples. They overlap the hidden tests, so say so with its score."
            )
        if share := self.evidence.get("user tests"):
            notes.append(f"Your tests decided {share:.0%} of its answers. The model writes none where a task has some.")
        if self.winners_tested > 1:
            notes.append(f"The test split has now seen {self.winners_tested} winners. Choosing by it would flatter.")
        if spent := self.endings.get("allowance spent"):
            advice = " A larger --allowance, in another --out, goes further." * (self.optimizer == "codecot optimize")
            notes.append(f"The allowance ran out for {counted(spent, 'recipe')}.{advice}")
        if missing := self.endings.get("not recorded"):
            notes.append(f"The replay lacks replies for {counted(missing, 'recipe')}. A live search might choose one.")
        for task, why in list(self.unasked.items())[:1]:
            notes.append(
                f"Tasks that some recipe could not ask, left out of its scores: {len(self.unasked)}. {task}: {why}"
            )
        return notes

    def tables(self) -> dict[str, Table]:
        """Returns the tables by name. Some may have no row."""
        knobs = [
            {
                "Knob": f"{effect.knob} {spell(effect.before)} to {spell(effect.after)}",
                "Change": _points(effect) + ", within noise" * (effect.certain_part <= 0),
            }
            for effect in self.knobs
        ]
        unmeasured = [f"Not measured, for want of such a pair: {', '.join(self.unmeasured_knobs)}."]
        by_knob = "Which knobs mattered on train, by pairs of recipes that differ in one (a hint, not a test)"
        rungs = [
            {"Rung": short_model_name(rung.model), "Most drafts": str(rung.drafts)}
            | {name.capitalize(): str(getattr(rung, name)) for name in ("asked", "answered", "passed")}
            for rung in self.rungs
        ]
        decided = [f"Decided by: {evidence_text(self.evidence)}."]
        sides: list[tuple[str, Row | Rival, Tested, str]] = [(r.title, r, r.tested, _points(r)) for r in self.rivals]
        sides = [("the winner", self.winner, self.tested, ""), *sides] if self.tested and sides else []
        rivals = [
            {
                "Role": role.capitalize(),
                "Recipe": self._in_brief(side),
                "Passed": f"{tested.passed}/{tested.tasks}",
                f"Cost {self._per}": self._amount(tested.cost),
                "The winner's gain": gain,
            }
            for role, side, tested, gain in sides
        ]
        return {
            "front": self._table("The Pareto front on train, cheapest first", self.front),
            "finalists": self._table("The finalists on train and val, the winner first", self.finalists),
            "knobs": Table.of(by_knob, knobs, unmeasured if self.unmeasured_knobs else []),
            "rungs": Table.of("The winner's rungs on the test tasks", rungs, decided),
            "rivals": Table.of("The winner and its rivals on the test tasks", rivals, names=2),
        }

    def _table(self, title: str, rows: Sequence[Row]) -> Table:
        cells = [
            {
                "Recipe": self._in_brief(row),
                "Train": str(row.train),
                "Val": str(row.val or ""),
                f"Cost {self._per}": self._amount(row.cost),
                "File": row.file or "",
            }
            for row in rows
        ]
        return Table.of(title, cells, [f"Costs are those on the train{' and val' * bool(rows[0].val)} tasks."])

    def _in_brief(self, row: Row | Rival) -> str:
        """Words a recipe for a table. A ladder that differs from the winner only in its rungs shows just those."""
        recipe, best = row.recipe, self.best
        checks = {} if recipe.runs_tests else {"examples": best.examples, "tests": best.tests}
        if recipe.ladder and recipe.with_knobs({"ladder": best.ladder, **checks}) == best:
            return " + ".join(f"{short_model_name(rung.model)}:{rung.drafts}" for rung in recipe.rungs)
        return self.words(row, with_model=len(self.models) > 1 or bool(best.ladder))

    def _rival_as(self, role: str) -> Rival | None:
        """Finds the rival that has this role, perhaps beside a harder one."""
        return next((rival for rival in self.rivals if self.test_runs[rival.role] == self.test_runs.get(role)), None)

    @property
    def _per(self) -> str:
        return "for 1,000 tasks" if self.cost_unit == "dollars" else "a task"

    def _amount(self, cost: float) -> str:
        return f"${dollars(1000 * cost)}" if self.cost_unit == "dollars" else f"{cost:,.0f} tokens"


class SearchManifest(BaseModel):
    """A search that began in an earlier format goes on by that format's rules, and keeps its version."""

    format: str = "codecot-search"
    version: int = VERSION
    settings: dict[str, str]
    result: SearchResult | None = None

    def write(self, folder: Path) -> None:
        facts = dict(self) | {"result": self.result and self.result.as_json(folder)}
        write_atomically(folder / SEARCH_MANIFEST, json.dumps(facts, indent=2) + "\n")


def read_search(folder: Path) -> SearchResult:
    """Reads a finished search of any format."""
    if not (result := read_manifest(folder / SEARCH_MANIFEST, SearchManifest).result):
        raise InputError(f"The search in {folder} has no winner yet. Run the same command again to finish it.")
    result.finalists[0] = result.winner.model_copy(update={"file": BEST})
    if result.test and not result.tested:
        # Formats 1 and 2 lack the rivals' figures, which the runs give. Format 1 did not name those either.
        again = f"-{result.winners_tested}" * (result.winners_tested > 1)
        places = result.test_runs or {"best": f"test/best{again}", "standard": "test/standard"}
        runs = {each: read_run(folder / each) for each in places.values() if (folder / each / RUN_MANIFEST).exists()}
        if places["best"] in runs and (strong := runs[places["best"]].settings.strong_model):
            result.winner.flags.extend(["--strong-model", strong.name])
        result.winner.flags.extend(["--workflow", result.workflow] if result.workflow else [])
        result.add_tests(places, runs)
    return result


def _points(change: Effect | Rival) -> str:
    low, high = change.interval
    return f"{100 * change.difference:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"


def _held(value: float, cap: float, cap_text: str) -> str:
    outcome = "held" if value <= cap else f"did not hold: it is {value / cap - 1:.0%} over"
    return f" The cap of {cap_text} {outcome}."
