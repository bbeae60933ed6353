"""Runs a codecot command for throughput.py, and prints its CPU seconds by component as JSON.

Each thread's own CPU clock is read around a component's functions, less what the components that they call take.
So waiting costs nothing, and other work on the machine hardly shows.
"""

import contextlib
import functools
import json
import pkgutil
import sys
import threading
import time
from collections.abc import Callable

COMPONENTS = {
    "Loading and checking the tasks": ["codecot.datasets:load_dataset"],
    "DSPy modules and prompts": ["codecot.pipeline.program:CodeCoT.solve"],
    "Reply store": ["codecot.models.model:Model.ask"],
    "HTTP client": ["codecot.models.server:Server.post", "codecot.models.server:Server.check"],
    "Reading replies": [
        "codecot.parsing.code:read_code",
        "codecot.parsing.code:whole_program",
        "codecot.parsing.cases:read_cases",
    ],
    "Talking to the sandbox": ["codecot.sandbox:Sandbox._ask"],
    "Writing the run folder": ["codecot.studies.runs:write_run"],
}
seconds: dict[str, list[float]] = {component: [] for component in COMPONENTS}
inside = threading.local()


def timed(component: str, function: Callable) -> Callable:
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        siblings, inside.spent = getattr(inside, "spent", 0.0), 0.0
        began = time.thread_time()
        try:
            return function(*arguments, **keywords)
        finally:
            took = time.thread_time() - began
            seconds[component].append(took - inside.spent)
            inside.spent = siblings + took

    return wrapper


def instrument(component: str, place: str) -> None:
    function = pkgutil.resolve_name(place)
    owner, _, name = place.replace(":", ".").rpartition(".")
    importers = [module for module_name, module in sys.modules.items() if module_name.startswith("codecot")]
    for holder in [pkgutil.resolve_name(owner), *importers]:
        if vars(holder).get(name) is function:
            setattr(holder, name, timed(component, function))


def main() -> None:
    from codecot.cli.main import main as codecot

    for component, places in COMPONENTS.items():
        for place in places:
            instrument(component, place)
    start_up = time.process_time()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            codecot(sys.argv[1:])
    except SystemExit as stop:
        if stop.code:
            raise
    parts = {"Starting Python, and imports": start_up} | {name: sum(times) for name, times in seconds.items()}
    print(json.dumps(parts | {"The rest of the main process": time.process_time() - sum(parts.values())}))


if __name__ == "__main__":
    main()
