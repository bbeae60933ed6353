"""How a run was made, in words."""

from collections import Counter

from codecot.models.prices import describe
from codecot.models.request import Source
from codecot.reporting.html.contents import Entry
from codecot.studies.breakdowns import escalation_of
from codecot.studies.summary import distinct_exchanges, versions_in_words
from codecot.wording import counted


def settings_in_words(entry: Entry) -> dict[str, str]:
    """Each setting by its name. One that does not apply to the run is left out."""
    settings, exchanges = entry.run.settings, distinct_exchanges([entry.run])
    sampling, workflow = settings.model.sampling, settings.workflow
    escalation = escalation_of(entry.run)
    temperatures = sorted(Counter(exchange.temperature for exchange in exchanges).items())
    test_limit = f", and {sampling.max_test_tokens:,} for tests" * any(each.purpose == "tests" for each in exchanges)
    options = [f"--{name.replace('_', '-')} {value}" for name, value in settings.dataset_options.items()]
    facts = {
        "Also called": "; ".join(entry.named.labels),
        "Recipe": str(settings.recipe),
        "From": settings.cog,
        "Workflow": workflow and f"{workflow.name}, hash {workflow.sha256[:12]}",
        "Tuned prompts": settings.prompts and f"{', '.join(settings.prompts)}, hash {settings.prompts_hash}",
        "Model": _model(settings.model),
        "Strong model": settings.strong_model and _model(settings.strong_model),
        "Version": " ".join(versions_in_words(entry.summary["model_versions"])),
        "Temperature": ", ".join(f"{value:g} for {counted(count, 'request')}" for value, count in temperatures),
        "Seed": settings.seed,
        "Longest reply": f"{sampling.max_tokens:,} tokens{test_limit}",
        "Thinking": "off" * (not sampling.thinking),
        "Data set": f"{' '.join([settings.dataset, *options])}, hash {settings.dataset_sha256[:12]}",
        "Plus tests": entry.plus and f"{entry.plus.dataset}, hash {entry.plus.dataset_sha256[:12]}",
        "Tasks": f"{len(settings.task_ids):,}" + f", {settings.samples} samples each" * (settings.samples > 1),
        "Cost": describe(entry.run.cost),
        "Strong model's part": escalation and describe(escalation.strong_cost),
        "Packages": ", ".join(f"{name} {version}" for name, version in entry.versions.items()),
        "Folder": entry.folder,
    }
    return {name: str(value) for name, value in facts.items() if value}


def _model(model: Source) -> str:
    if model.identity.startswith("gguf:"):
        return f"{model.name} (the weights' hash is {model.identity.removeprefix('gguf:')[:12]})"
    return model.name if model.identity == model.name else f"{model.name} ({model.identity})"
