"""What is done just before, or just after, each of Cognify's modules runs."""

import math
import os
import warnings
from importlib.machinery import PathFinder, SourceFileLoader


def _switch_telemetry_off():
    os.environ.setdefault("COGNIFY_TELEMETRY", "false")
    os.environ.setdefault("OTEL_SDK_DISABLED", "true")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or LiteLLM and DSPy fetch a price list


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


def _drop_untrue_notice(tracing):
    """The first-run notice says that data is collected, even when none is."""
    if not tracing.is_telemetry_on():
        tracing.initial_usage_message = lambda: None


def _ratio(new, base):
    if base:
        return new / base
    return math.inf if new else 1.0


def _allow_zero_baseline(utils):
    """Cognify divides by the first score, cost and time after the whole search, before it writes any result."""
    utils._report_quality_impv = lambda new, base: (_ratio(new, base) - 1) * 100
    utils._report_cost_reduction = utils._report_latency_reduction = _ratio


_BEFORE = {
    "cognify": _switch_telemetry_off,
    "cognify._tracing": _hide_pkg_resources_warning,
    "cognify.frontends.dspy.connector": _restore_prepare_instructions,
    "cognify.optimizer.core.unified_layer_opt": _restore_set_system_attr,
}
_AFTER = {
    "cognify._tracing": _drop_untrue_notice,
    "cognify.optimizer.utils": _allow_zero_baseline,
}


class _RepairingLoader(SourceFileLoader):
    def exec_module(self, module):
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
