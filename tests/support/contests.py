"""Rows in LiveCodeBench's format for a search, and a scripted model that gets them right on its second draft."""

import base64
import json
import pickle
import zlib

from support.scripted import block

PRIVATE_NUMBER = 7654321  # occurs in the private cases alone


def write_contest_dataset(path, tasks=12):
    """Every task adds two numbers: the even ones as a program, the odd ones as a method."""
    path.write_text("".join(json.dumps(_row(number)) + "\n" for number in range(tasks)), encoding="utf-8")
    return path


def _row(number):
    kind = "functional" if number % 2 else "stdin"

    def cases(x):
        return json.dumps([{"input": f"{x}\n1", "output": str(x + 1), "testtype": kind}])

    method = {
        "starter_code": "class Solution:\n    def add(self, x: int, y: int) -> int:\n        ",
        "metadata": '{"func_name": "add"}',
    }
    return {
        "question_id": f"q{number}",
        "question_content": f"Problem {number}. Add two numbers.",
        "public_test_cases": cases(number),
        "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(cases(PRIVATE_NUMBER)))).decode(),
        "contest_date": f"2024-{number % 12 + 1:02}-01T00:00:00",
        **(method if number % 2 else {}),
    }


def contest_answer(asked):
    if asked.purpose == "tests":
        is_method = "class Solution" in asked.question
        return block("assert Solution().add(2, 3) == 5" if is_method else "assert run_program('2\\n3') == '5'")
    formula = "x + y" if asked.sample else "x - y"
    if "class Solution" in asked.question:
        return block(f"class Solution:\n    def add(self, x, y):\n        return {formula}")
    return block(f"x, y = int(input()), int(input())\nprint({formula})")
