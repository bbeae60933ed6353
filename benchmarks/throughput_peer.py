"""The peer of throughput.py: the same requests and runs, as a user of DSPy and human-eval would write them."""

import contextlib
import json
import sys
from pathlib import Path

import dspy
from human_eval.execution import check_correctness


def run(task: dict, code: str, test: str) -> dict:
    return check_correctness(task | {"prompt": "", "test": test}, code, timeout=3.0)


class Solve(dspy.Module):
    def __init__(self, self_exam: bool) -> None:
        super().__init__()
        self.self_exam = self_exam
        self.draft = dspy.Predict("prompt -> code")
        self.write_tests = dspy.Predict("prompt -> tests")
        self.repair = dspy.Predict("prompt, previous, error -> code")

    def forward(self, prompt: str, entry_point: str) -> dspy.Prediction:
        answer = self.draft(prompt=prompt)
        if self.self_exam:
            tests = self.write_tests(prompt=prompt).tests + "\ndef check(candidate): pass"
            result = run({"task_id": "", "entry_point": entry_point}, answer.code, f"\n{tests}")
            if not result["passed"]:
                return self.repair(prompt=prompt, previous=answer.code, error=result["result"])
        return answer


def passes(example: dspy.Example, answer: dspy.Prediction, trace: object = None) -> bool:
    return run(example.toDict(), answer.code, example.test)["passed"]


def main(dataset: str, model: str, url: str, workers: str, strategy: str) -> None:
    rows = Path(dataset).read_text(encoding="utf-8").splitlines()
    examples = [dspy.Example(**json.loads(row)).with_inputs("prompt", "entry_point") for row in rows]
    dspy.configure(lm=dspy.LM(model, api_base=url, api_key="none", model_type="chat", cache=False))
    evaluate = dspy.Evaluate(devset=examples, metric=passes, num_threads=int(workers), max_errors=len(examples))
    with contextlib.redirect_stdout(sys.stderr):
        results = evaluate(Solve(strategy == "self-exam")).results
    print(json.dumps({"passed": sum(bool(score) for _, _, score in results)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
