"""The groups of options that commands share, and what Typer has no way to say about them."""

import contextlib
import copy
import dataclasses
import functools
import importlib.util
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from codecot.errors import CodeCoTError, InputError
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.evaluation.dataset import Dataset
    from codecot.evaluation.grader import Problem
    from codecot.models.model import Model
    from codecot.studies.dask_executor import DaskExecutor
    from codecot.studies.runner import Runner
    from codecot.studies.runs import RunSettings

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[
    int, typer.Option(min=0, help="Another number repeats every sampled draft independently. Greedy requests stay.")
]


def option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    """Declares an option that the help lists under `panel`."""
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads each dataclass parameter of `command` into one option a field, and gathers them again for the call."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}
    spread = [p for p in own if p.name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    keywords = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in spread]
    gather.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in keywords}
    return gather


class Command(TyperCommand):
    """Refuses two values for an option that takes one, and lets one `--tests` take all that a shell pattern gives."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = self._with_tests_spread(ctx, args)
        self._refuse_repeats(ctx, args)
        return super().parse_args(ctx, args)

    def _with_tests_spread(self, ctx: Any, args: list[str]) -> list[str]:
        if not any("--tests" in parameter.opts and parameter.multiple for parameter in self.params):
            return args
        spread: list[str] = []
        for word in args:
            follows_a_test = spread[-2:-1] == ["--tests"] or "".join(spread[-1:]).startswith("--tests=")
            spread += ["--tests", word] if follows_a_test and not word.startswith("-") else [word]
        given = self.make_parser(ctx).parse_args(list(spread))[0]
        # If no code is named then, it stood after the tests.
        return spread if given.get("paths") or given.get("task") else args

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """Typer keeps only the last value, so a twin whose options all collect theirs reads the arguments first."""
        twin = copy.copy(self)
        twin.params = [copy.copy(parameter) for parameter in self.params]
        single = [each for each in twin.params if isinstance(each, TyperOption) and not each.multiple]
        for each in single:
            each.multiple = True
        given = twin.make_parser(ctx).parse_args(list(args))[0]
        for each in single:
            first, *others = dict.fromkeys(given.get(each.name or "") or [None])
            if others and each.is_flag:
                raise InputError(f"{each.opts[0]} and {each.secondary_opts[0]} contradict each other. Give one.")
            if others:
                raise InputError(f"{each.opts[0]} takes one value, and got {first!r} and {others[0]!r}. Give it once.")


_MODEL_HELP = (
    "local (the default), local:FILE_OR_HUB_ID, a DSPy name such as openai/gpt-4o-mini, or NAME@URL. "
    "Repeat it for several. Or set CODECOT_MODEL or CODECOT_MODELS."
)
_REVISION_HELP = (
    "Your own name for the weights that a server has now, which keeps their replies apart. "
    "One for all models, or one for each --model. Or set CODECOT_REVISION."
)
_PRICE_HELP = (
    "Dollars a million tokens, in and out: 0.15,0.60. One for all models, or one for each --model in order. "
    "Or set CODECOT_PRICE or CODECOT_PRICES."
)


def _option(variable: str, text: str) -> Any:
    return option("Model", text, envvar=f"CODECOT_{variable}")


StoreFolder = Annotated[Path | None, _option("STORE", "The reply store's folder. By default in your cache.")]


@dataclass(frozen=True)
class ModelOptions:
    """Which models answer, and how they are reached."""

    # `connect` reads the variables of the lists, which Typer would split at every space.
    model: Annotated[list[str] | None, option("Model", _MODEL_HELP)] = None
    base_url: Annotated[str | None, _option("BASE_URL", "An OpenAI-compatible server's address.")] = None
    store: StoreFolder = None
    replay: Annotated[Path | None, _option("REPLAY", "Answer only from this export.")] = None
    budget: Annotated[float | None, _option("BUDGET", "Stop after spending this many dollars.")] = None
    price: Annotated[list[str] | None, option("Model", _PRICE_HELP)] = None
    revision: Annotated[list[str] | None, option("Model", _REVISION_HELP)] = None
    temperature: Annotated[float | None, _option("TEMPERATURE", "Of further drafts and samples. By default 0.8.")] = (
        None
    )
    max_tokens: Annotated[int | None, _option("MAX_TOKENS", "The longest reply.")] = None
    no_thinking: Annotated[bool, option("Model", "Ask a model not to think before it answers.", "--no-thinking")] = (
        False
    )
    reasoning_effort: Annotated[
        str | None, _option("REASONING_EFFORT", "none, minimal, low, medium, high, xhigh or max.")
    ] = None
    request_timeout: Annotated[
        float | None, _option("REQUEST_TIMEOUT", "Seconds that one request may take in all. By default 600.")
    ] = None
    strong_model: Annotated[str | None, _option("STRONG_MODEL", "A second, dearer model, for --escalate.")] = None
    strong_price: Annotated[str | None, _option("STRONG_PRICE", "As --price, for the strong model.")] = None

    def connect(self, *, dry_run: bool = False, keep_replies: bool = True) -> "Model":
        from codecot.models.connect import connect

        settings = asdict(self)  # each field has the name of its argument
        thinking = False if settings.pop("no_thinking") else None
        return connect(**settings, thinking=thinking, keep_replies=keep_replies, dry_run=dry_run)


Workers = Annotated[
    int | None,
    option(
        "Tasks", "Requests in flight at once. By default 8, and 1 on the local model.", envvar="CODECOT_WORKERS", min=1
    ),
]


_DATASET_HELP = (
    "humaneval (the default), humaneval+, mbpp, mbpp:full, mbpp+, livecodebench, livecodebench:RELEASE, bigcodebench, "
    "bigcodebench:hard, hf:ID or a file."
)


@dataclass(frozen=True)
class DatasetOptions:
    dataset: Annotated[str | None, option("Tasks", _DATASET_HELP, envvar="CODECOT_DATASET")] = None
    since: Annotated[
        str | None,
        option("Tasks", "Only contest problems from this date on, as 2024-08-01.", envvar="CODECOT_SINCE"),
    ] = None
    python: Annotated[
        str | None, option("Tasks", "The interpreter that has the tasks' libraries.", envvar="CODECOT_PYTHON")
    ] = None
    split_ratio: Annotated[
        str | None, option("Tasks", "The shares of train, val and test, as 60:20:20.", envvar="CODECOT_SPLIT_RATIO")
    ] = None

    def load_dataset(self) -> "Dataset":
        from codecot.datasets import load_dataset

        name = self.dataset or "humaneval"
        return load_dataset(name, since=self.since, python=self.python, split_ratio=self.split_ratio)


@dataclass(frozen=True)
class TaskOptions(DatasetOptions):
    split: Annotated[str, option("Tasks", "all (the default), train, val or test.", envvar="CODECOT_SPLIT")] = "all"
    limit: Annotated[int | None, option("Tasks", "Only the first so many.", envvar="CODECOT_LIMIT", min=1)] = None

    def load(self) -> tuple["Dataset", list["Problem"]]:
        dataset = self.load_dataset()
        problems = dataset.split(self.split, self.limit)
        if not problems:
            if self.split in ("all", *dataset.splits):
                raise InputError(f"No task of {dataset.name} that was asked for can be graded here.")
            raise InputError(f"The {self.split} split of {dataset.name} is empty. Use --split all.")
        return dataset, problems


_SCHEDULER_HELP = "Run and grade code on the Dask cluster at this address."

Scheduler = Annotated[
    str | None, option("Tasks", _SCHEDULER_HELP, "--scheduler", metavar="ADDRESS", envvar="CODECOT_SCHEDULER")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate requests and cost. Send and write nothing.")]


@dataclass(frozen=True)
class PlusOptions:
    plus: Annotated[
        bool, option("Tasks", "Also grade the answers by HumanEval+ or MBPP+. It asks no model.", "--plus")
    ] = False
    plus_dataset: Annotated[
        str | None, option("Tasks", "As --plus, with the tests of this file or data set.", metavar="DATASET")
    ] = None

    @property
    def is_given(self) -> bool:
        return self.plus or self.plus_dataset is not None

    def load(self, base: str, task_ids: Sequence[str], python: str | None) -> "Dataset | None":
        """Loads the plus set for these tasks of the data set called `base`, if one is asked for."""
        from codecot.datasets import counterpart, load_dataset

        if not self.is_given:
            return None
        known = counterpart(base) or ""
        if self.plus_dataset is None and not known.endswith("+"):
            raise InputError(f"--plus is for humaneval and mbpp. For {base}, name the other tests with --plus-dataset.")
        try:
            plus = load_dataset(known if self.plus_dataset is None else self.plus_dataset, python=python)
        except CodeCoTError as error:
            raise type(error)(str(error).replace("--dataset", "--plus-dataset")) from None
        if task_ids and not any(map(plus.find, task_ids)):
            raise InputError(f"{plus.name} has none of these tasks, like {task_ids[0]}. Give another --plus-dataset.")
        return plus


def cluster(address: str | None) -> contextlib.AbstractContextManager["DaskExecutor | None"]:
    """Opens the executor of the cluster at `address`, or None without one. Dask is imported only for a cluster."""
    if not address:
        return contextlib.nullcontext()
    if importlib.util.find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask, which is not installed. Install the extra: codecot[dask]")
    from codecot.studies.dask_executor import dask_executor

    return dask_executor(address.strip())


def print_estimate(runner: "Runner", runs: Sequence["RunSettings"], as_json: bool) -> None:
    from codecot.studies.estimate import estimate

    with contextlib.redirect_stdout(sys.stderr):  # some of DSPy's modules print
        total = estimate(runner, runs)
    if as_json:
        listed = [{"model": name, **part.as_json()} for name, part in total.by_model.items()]
        print(json.dumps({"dry_run": True, **total.as_json(), "models": listed}, indent=2))
        return
    models = {peer.name: peer for peer in runner.model.peers if peer.name in total.by_model}
    lines = [f"{models[name].label if name in models else name}: {part}" for name, part in total.by_model.items()]
    lines += [f"In all: {total}"] * (len(lines) > 1)
    if total.most.requests and runner.model.is_replay:
        lines.append("A replay sends nothing: it lacks the replies to these requests, and would end incomplete.")
    elif total.most.requests:
        lines.append("The low end is if each draft passes at once, in a short reply; the high end if none ever does.")
        unpriced = [model.label for model in models.values() if model.price is None and not model.is_local]
        lines += [f"No price is known for {name}. --price gives one." for name in unpriced]
    print(printable("\n".join([*lines, "This was a dry run: nothing was sent or written."])))
