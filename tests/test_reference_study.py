import json
from pathlib import Path

REPLIES = Path(__file__).parents[1] / "results" / "smollm2-1.7b" / "replies.jsonl.gz"


def test_the_published_standard_score_replays(cli, tmp_path):
    """If this fails for a missing reply, a prompt has changed, and the study must be recorded again."""
    finished = cli("run", "--strategy", "standard", "--replay", REPLIES, "--out", tmp_path / "run", "--json")
    assert finished.code == 0, finished.err
    summary = json.loads(finished.out)
    tokens = summary["cost"]["prompt_tokens"] + summary["cost"]["completion_tokens"]
    assert (summary["passed"], summary["tasks"], summary["cut_off"], tokens) == (46, 164, 4, 75_899)
