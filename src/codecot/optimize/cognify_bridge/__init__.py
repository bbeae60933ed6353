"""What `workflow.py` and `config.py` need to put CodeCoT under Cognify. No other part of codecot imports Cognify."""

from codecot.optimize.cognify_bridge.commands import create_search
from codecot.optimize.cognify_bridge.entry import accept_plain_workflows
from codecot.optimize.cognify_bridge.plan import Plan
from codecot.optimize.cognify_bridge.tunable import Tunable

__all__ = ["Plan", "Tunable", "create_search"]

# On import, since `cognify.load_workflow` reads no config.py and only imports the cogs from this package.
accept_plain_workflows()
