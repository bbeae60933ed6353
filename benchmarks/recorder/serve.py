"""Serves the default local model to many requests at once. See README.md in this folder."""

import argparse
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from batch import END_OF_TURN, Batch, Job
from huggingface_hub import hf_hub_download
from network import CONTEXT, PAGE_BYTES, Network
from tokenizers import Tokenizer

from codecot.models.local import resolve_local

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, batch: Batch) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.batch = batch
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self._send(200, {"data": [{"id": "local", "max_model_len": CONTEXT}], "totals": self.server.batch.totals})

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turns = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in asked["messages"])
        prompt = self.server.tokenizer.encode(f"{turns}<|im_start|>assistant\n").ids
        job = Job(prompt, asked["max_tokens"], asked["temperature"], asked.get("seed", 0))
        if len(prompt) + job.max_tokens > CONTEXT - 8:
            self._send(400, {"error": {"message": "The request exceeds the context length."}})
            return
        self.server.batch.waiting.put(job)
        job.done.wait()
        choice = {
            "message": {"role": "assistant", "content": self.server.tokenizer.decode(job.reply)},
            "finish_reason": "stop" if job.reply[-1] == END_OF_TURN else "length",
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(job.reply)}
        self._send(200, {"choices": [choice], "usage": usage})

    def _send(self, status: int, answer: dict[str, Any]) -> None:
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8642)
    parser.add_argument("--cache-gb", type=int, default=12)
    arguments = parser.parse_args()
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # the study's own processes need the cores too
    pages = arguments.cache_gb * 10**9 // PAGE_BYTES
    batch = Batch(Network(resolve_local(f"local:{MODEL}").path, pages), pages)
    threading.Thread(target=Server(arguments.port, batch).serve_forever, daemon=True).start()
    print(f"export CODECOT_ENGINE_URL=http://127.0.0.1:{arguments.port}/v1", flush=True)
    while True:
        batch.step()


if __name__ == "__main__":
    main()
