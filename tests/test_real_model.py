import json

import pytest

from codecot.studies.run_folder import read_run


@pytest.mark.real_model
def test_a_real_model_drafts_tests_and_repairs_and_is_asked_once(cli, tmp_path):
    command = [
        "run",
        "--model",
        "local:HuggingFaceTB/SmolLM2-135M-Instruct",
        "--limit",
        1,
        "--max-tokens",
        96,
        "--json",
    ]
    first = cli(*command, "--out", tmp_path / "first")
    assert first.code == 0, first.err
    solution = read_run(tmp_path / "first").results[0].solution
    assert [exchange.purpose for exchange in solution.exchanges][:2] == ["draft", "tests"]
    assert all(exchange.cost.completion_tokens > 5 for exchange in solution.exchanges)
    assert "has_close_elements" in solution.exchanges[1].reply

    again = json.loads(cli(*command, "--out", tmp_path / "again").out)
    assert (again["spent"]["requests"], again["cost"]) == (0, json.loads(first.out)["cost"])
