"""What is done just before, or just after, each of Cognify's modules runs."""

import math
import os
import signal
import sys
import types
import warnings
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

_TRACING = "cognify._tracing"


def _prepare_process():
    os.environ.setdefault("COGNIFY_TELEMETRY", "false")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or LiteLLM and DSPy fetch a price list
    if _is_the_cognify_command():
        signal.signal(signal.SIGINT, _leave)
        sys.excepthook = _explain_missing_file


def _is_the_cognify_command():
    # While `python -m NAME` imports its package, the first argument is still "-m".
    name = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else Path(sys.argv[0]).stem
    return name.removeprefix("-m") == "cognify"


def _leave(*_):
    """Ends the process at once. Inside an import, a library may swallow KeyboardInterrupt or report it as a crash."""
    os.write(2, b"Interrupted.\n")
    os._exit(130)


def _explain_missing_file(kind, error, traceback):
    """Cognify checks for its two files before it has run either, so no project's code can report this."""
    if kind is not FileNotFoundError or not str(error).startswith(("Config file", "Workflow file")):
        sys.__excepthook__(kind, error, traceback)
        return
    print(
        f"Error: {error}. Give the workflow's path, and -c with that of config.py if it is elsewhere.", file=sys.stderr
    )
    print("`codecot init` writes both files.", file=sys.stderr)
    sys.exit(2)


def _leave_ctrl_c_alone(signals):
    """Cognify's handler, set on import, only raises a flag. The program that imported it would ignore Ctrl-C."""
    signals.signal = types.SimpleNamespace(**vars(signal) | {"signal": lambda *_: None})


def _trace_nothing(tracing):
    """Takes the place of the module, which would send the whole process's OpenTelemetry spans to Cognify's makers."""

    def function_named(name):
        if name.startswith("trace_") or name in ("initial_usage_message", "is_telemetry_on"):
            return lambda *_, **__: None
        raise AttributeError(name)

    tracing.__getattr__ = function_named


def _restore_prepare_instructions():
    from dspy.adapters import chat_adapter

    if not hasattr(chat_adapter, "prepare_instructions"):
        chat_adapter.prepare_instructions = chat_adapter.ChatAdapter().format_system_message


def _restore_set_system_attr():
    from optuna.trial import FrozenTrial

    def set_system_attr(trial, key, value):
        trial.system_attrs[key] = value

    if not hasattr(FrozenTrial, "set_system_attr"):
        FrozenTrial.set_system_attr = set_system_attr


def _hide_pkg_resources_warning():
    warnings.filterwarnings("ignore", message="pkg_resources is deprecated")


def _ratio(new, base):
    if base:
        return new / base
    return math.inf if new else 1.0


def _allow_zero_baseline(utils):
    """Cognify divides by the first score, cost and time after the whole search, before it writes any result."""
    utils._report_quality_impv = lambda new, base: (_ratio(new, base) - 1) * 100
    utils._report_cost_reduction = utils._report_latency_reduction = _ratio


_BEFORE = {
    "cognify": _prepare_process,
    _TRACING: _hide_pkg_resources_warning,
    "cognify.frontends.dspy.connector": _restore_prepare_instructions,
    "cognify.optimizer.core.unified_layer_opt": _restore_set_system_attr,
}
_AFTER = {
    "cognify._signal": _leave_ctrl_c_alone,
    "cognify.optimizer.utils": _allow_zero_baseline,
}


class _RepairingLoader(SourceFileLoader):
    def exec_module(self, module):
        if self.name == _TRACING and os.environ.get("COGNIFY_TELEMETRY", "").lower() != "true":
            _trace_nothing(module)
            return
        if self.name in _BEFORE:
            _BEFORE[self.name]()
        super().exec_module(module)
        if self.name in _AFTER:
            _AFTER[self.name](module)


def find_repaired(name, path):
    """The import spec of one of Cognify's modules, or None if it needs no repair."""
    if name not in _BEFORE and name not in _AFTER:
        return None
    spec = PathFinder.find_spec(name, path)
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _RepairingLoader(name, spec.origin)
    return spec
