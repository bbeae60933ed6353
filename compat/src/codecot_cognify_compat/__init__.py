"""Lets cognify-ai 0.1.2 run on current libraries, with its telemetry off.

The `cognify` command imports Cognify, and so crashes and reports home, before it reads any file of a project's. So a
`.pth` line calls `install` when Python starts. The hook is idle until Cognify is imported.
"""

import sys


class _CognifyFinder:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] != "cognify":
            return None
        from codecot_cognify_compat.repairs import find_repaired

        return find_repaired(name, path)


def install():
    if not any(isinstance(finder, _CognifyFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _CognifyFinder())
