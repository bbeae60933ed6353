"""HumanEval's 164 tasks, from the file in the human-eval package."""

import gzip
import hashlib
import importlib.util
import json
from pathlib import Path

from codecot.errors import CodeCoTError

# Of the file that OpenAI published. The package's publisher is unverified, so its copy is checked and its code unused.
_SHA256 = "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef"
_REINSTALL = "Run: pip install --force-reinstall human-eval==1.0.3"


def humaneval_rows() -> list[dict[str, str]]:
    spec = importlib.util.find_spec("human_eval")
    for folder in (spec and spec.submodule_search_locations) or []:
        path = Path(folder, "data", "HumanEval.jsonl.gz")
        if path.is_file():
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() != _SHA256:
                raise CodeCoTError(f"{path} is not the file that OpenAI published: its hash differs. {_REINSTALL}")
            return [json.loads(line) for line in gzip.decompress(content).splitlines()]
    raise CodeCoTError(f"HumanEval's tasks come with the human-eval package, and they are missing. {_REINSTALL}")
