"""The options that say which model answers, and how it is reached."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

if TYPE_CHECKING:
    from codecot.models.model import Model

from codecot.cli.options import option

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


# `connect` reads the variables of these lists, which Typer would split at every space.
ModelNames = Annotated[list[str] | None, option("Model", _MODEL_HELP, "--model")]
StoreFolder = Annotated[Path | None, _option("STORE", "The reply store's folder. By default in your cache.")]


@dataclass(frozen=True)
class ModelOptions:
    """How a model is reached. Its name is a parameter of the command, since some take several."""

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

    def connect(self, names: list[str] | None, *, dry_run: bool = False, keep_replies: bool = True) -> "Model":
        from codecot.models.connect import connect

        settings = asdict(self)  # each field has the name of its argument
        thinking = False if settings.pop("no_thinking") else None
        return connect(names, **settings, thinking=thinking, keep_replies=keep_replies, dry_run=dry_run)


Workers = Annotated[
    int | None,
    option(
        "Tasks", "Requests in flight at once. By default 8, and 1 on the local model.", envvar="CODECOT_WORKERS", min=1
    ),
]
