"""Serves a recipe through OpenAI's chat completions API: finds the task in a client's messages, and answers it."""

import ast
import asyncio
import builtins
import ipaddress
import json
import logging
import re
import secrets
import textwrap
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

import anyio
import dspy
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Cost, Exchange
from codecot.models.model import Model
from codecot.models.request import BudgetSpent, Cancelled, ContextOverflow, ModelChanged, ModelError, Unavailable
from codecot.modules.adapter import fenced
from codecot.parsing.blocks import find_blocks
from codecot.parsing.statements import find_entry_point, read_prompt
from codecot.parsing.syntax import find_all, is_stub, methods_of, parse, parse_statements
from codecot.pipeline.program import CodeCoT
from codecot.solution import Solution
from codecot.task import MAIN

log = logging.getLogger(__name__)

MODEL_NAME = "codecot"
MAX_BODY_BYTES = 1 << 20
MAX_OPEN_REQUESTS = 512

# The status and OpenAI's code for each kind of failure. The first that fits counts.
_FAILURES: list[tuple[type[Exception], int, str]] = [
    (BudgetSpent, 429, "insufficient_quota"),
    (Cancelled, 400, "cancelled"),
    (ContextOverflow, 400, "context_length_exceeded"),
    (Unavailable, 503, "model_unavailable"),
    (ModelError, 502, "model_error"),
    (InputError, 400, "invalid_task"),
    (CodeCoTError, 502, "model_error"),
]
# A line of prose made of these words alone only asks for an answer, as a harness's wrapping does. Leaving it out makes
# the request the one that `codecot run` sends. Any other line may say what the code must do, and is kept.
_WRAPPING = frozenset(
    re.findall(
        r"\w+",
        """a above according ai all also an and answer any are as ask assistant at based be before below block body by
        can code coding complete completion contain contained correct could definition describe described description
        do docstring done efficient else enclose enclosed end entire exactly expert explain explanation fence fenced
        fill final finish follow following for format full fully function give given good have hello help helpful here
        hi i implement implementation in include including inside into is it its just like make markdown me method
        missing must my need needed no not nothing of one only or other our output pass please problem program
        programmer programming provide provided py python python3 read reply respond response rest return s script self
        should signature single snippet so solution solve specification specified step stub sure task test text thank
        that the then these think this to use using want we will with within without would wrap wrapped write you
        your""",
    )
)
# These words restrict the code, unless their line speaks of the reply's form: "Return the code, and nothing else."
_RESTRICTING = {"no", "not", "nothing", "return", "without"}
_FORM = {"answer", "block", "code", "explain", "explanation", "implementation", "markdown", "response", "solution"}


class _Refusal(HTTPException):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, message)
        self.code = code


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: str
    content: list[_TextPart] | str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Body(BaseModel):
    """The fields of a request that count. The recipe sets the model and its sampling, so the rest are ignored."""

    messages: list[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = Field(default=None, ge=1, le=128)
    seed: int | None = None
    tests: list[str] | str | None = None

    def texts_of(self, *roles: str) -> list[str]:
        return [message.text for message in self.messages if message.role in roles and message.text.strip()]


class Service:
    """Answers chat requests by running a program. `app` is its ASGI application.

    Args:
        build: Makes the program for a model.
        model: The model that all requests share, with its store and budget.
        workers: How many requests are solved at once. The others wait their turn.
        key: What clients must send as their API key. Without one, only programs on this machine are answered.
    """

    def __init__(self, build: Callable[[Model], CodeCoT], model: Model, workers: int, key: str | None = None) -> None:
        self._build, self._model, self._key = build, model, key
        self._workers = anyio.CapacityLimiter(workers)
        self._open_requests = asyncio.Semaphore(MAX_OPEN_REQUESTS)
        self._listing = {"id": MODEL_NAME, "object": "model", "created": int(time.time()), "owned_by": "codecot"}
        self.app = Starlette(
            routes=[Route("/v1/models", self._models), Route("/v1/chat/completions", self._chat, methods=["POST"])],
            exception_handlers=dict.fromkeys((HTTPException, CodeCoTError, ClientDisconnect, Exception), _error),
        )

    def _admit(self, request: Request) -> None:
        if self._key:
            given = request.headers.get("authorization", "").partition(" ")[2]
            if not secrets.compare_digest(given.encode("latin-1"), self._key.encode()):
                raise _Refusal(401, "invalid_api_key", "Send the service's key as your API key.")
        # A browser names the page that sent a request. A page whose own name leads here gives itself away by the host.
        elif "origin" in request.headers or not is_loopback(request.url.hostname or ""):
            raise _Refusal(403, "forbidden", "Web pages and other hosts need a key. Set and send CODECOT_SERVE_KEY.")

    async def _models(self, request: Request) -> Response:
        self._admit(request)
        return JSONResponse({"object": "list", "data": [self._listing]})

    async def _chat(self, request: Request) -> Response:
        self._admit(request)
        if self._open_requests.locked():
            raise _Refusal(429, "rate_limit_exceeded", f"{MAX_OPEN_REQUESTS} requests are open. Try again later.")
        async with self._open_requests:
            body = await _read_body(request)
            # After the body, only the end of the connection can come. From then on the model is asked nothing more.
            hang_up = asyncio.ensure_future(request.receive())
            try:
                solutions = await anyio.to_thread.run_sync(self._solve, body, hang_up.done, limiter=self._workers)
            finally:
                hang_up.cancel()
        completion = _completion(solutions)
        if not body.stream:
            return Response(json.dumps(completion), media_type="application/json")
        # The answer is chosen last, so the stream starts only now, and a failure above still has its own status.
        chunks = _chunks(completion, with_usage=bool(body.stream_options and body.stream_options.include_usage))
        events = [f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]")]
        return Response("".join(events), media_type="text/event-stream")

    def _solve(self, body: _Body, has_hung_up: Callable[[], bool]) -> list[Solution]:
        if not (messages := body.texts_of("user")):
            raise InputError("No message of the user holds a task. Send a stub, or say what the function should do.")
        tests = "\n".join(map(textwrap.dedent, body.tests if isinstance(body.tests, list) else [body.tests or ""]))
        question = read_question(messages, tests, "\n".join(body.texts_of("system", "developer")))
        samples = range(1, body.n + 1) if body.n and body.n > 1 else [0]  # as `codecot run --samples` numbers them

        def solve() -> list[Solution]:
            known: dict[str, Exchange] = {}  # the samples share what they all ask, even without a reply store
            model = self._model.until(has_hung_up)
            program = self._build(model.through(lambda key, ask: known.get(key) or known.setdefault(key, ask())))
            with dspy.context(disable_history=True, trace=None):  # DSPy would otherwise remember every prompt
                return [program(**question, sample=sample, seed=body.seed or 0).solution for sample in samples]

        try:
            return solve()
        except ModelChanged:  # a service outlives its model's weights, and one answer must not mix two versions
            self._model = self._model.reconnected()
            return solve()


def is_loopback(host: str) -> bool:
    """Says whether only this machine can be meant by `host`."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def _read_body(request: Request) -> _Body:
    # A form on a web page cannot send this type.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise _Refusal(415, "unsupported_media_type", "Send the header Content-Type: application/json.")
    content = bytearray()
    async for piece in request.stream():
        content += piece
        if len(content) > MAX_BODY_BYTES:
            raise _Refusal(413, "request_too_large", f"The body is over {MAX_BODY_BYTES:,} bytes. Send less code.")
    try:
        return _Body.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
        raise _Refusal(400, "invalid_request", f"{field or 'The body'}: {problem['msg']}.") from None


def read_question(messages: list[str], tests: str = "", instructions: str = "") -> dict[str, str | None]:
    """The arguments of `CodeCoT` for the user's messages, the tests that came beside them, and the system message.

    The last message stands alone if it has a stub or tests, and else adds to those before it.
    """
    message = messages[-1].removeprefix("\ufeff").replace("\r\n", "\n")
    entry_point = _entry_point(message)
    sources = [message] if entry_point else [block.text for block in find_blocks(message)]
    code, own_tests, code_lines = [], [], set()
    for source in sources:
        source = textwrap.dedent(source) if source[:1].isspace() and source != message else source
        if found := _entry_point(source):
            entry_point = found
            code.append(source)
        elif _called_by_asserts(source):
            own_tests.append(source)
        elif not entry_point and parse(source):  # what the stub may use
            code.append(source)
        else:
            continue
        code_lines |= set(map(str.strip, source.splitlines()))
    tests = "\n".join([tests, *own_tests])

    notes = [line for line in instructions.splitlines() if _says_more(line)]
    if not entry_point:
        task = "\n\n".join([*notes, *([] if own_tests else messages[:-1]), message])
        return {"task": task, "entry_point": _called_by_asserts(tests), "tests": tests}
    prose = (line for line in message.splitlines() if line.strip() not in code_lines)
    notes += [line.removeprefix("# ") for line in prose if _says_more(line.replace(f"`{entry_point}`", ""))]
    prompt = "".join(f"# {line}\n" for line in notes) + "\n\n".join(code)
    return {"prompt": prompt, "entry_point": entry_point, "tests": tests}


def _says_more(line: str) -> bool:
    words = {word if word in _WRAPPING else word.removesuffix("s") for word in re.findall(r"\w+", line.lower())}
    return not words <= _WRAPPING or bool(words & _RESTRICTING and not words & _FORM)


def _entry_point(source: str) -> str | None:
    """What `source` leaves to be written: a stub, a contest's program, or the function that a lone docstring calls."""
    body = read_prompt(source).body
    found = find_entry_point(source) if body else None
    for node in reversed(body):
        if is_stub(node):
            return found
        if isinstance(node, ast.ClassDef) and (stubs := list(filter(is_stub, methods_of(node)))):
            return f"{node.name}.{stubs[-1].name}"
    docstring = ast.get_docstring(ast.Module(body, [])) or ""
    if found:
        return found if found == MAIN and docstring else None
    examples = "\n".join(re.findall(r"(?m)^assert .*", docstring))
    return _called_by_asserts(examples) or next(reversed(_asserted_calls(examples)), None)  # it may be named `sum`


def _called_by_asserts(source: str) -> str | None:
    """The function that the last assert in `source` tests: its outermost call, but for built-ins such as `set`."""
    return next((name for name in _asserted_calls(source) if not hasattr(builtins, name)), None)


def _asserted_calls(source: str) -> list[str]:
    asserts = reversed(find_all(parse_statements(source), ast.Assert))
    return [
        call.func.id for each in asserts for call in find_all(each.test, ast.Call) if isinstance(call.func, ast.Name)
    ]


def _completion(solutions: list[Solution]) -> dict[str, Any]:
    """Usage counts each request behind the answers once, stored or not, as the cost of a run does."""
    exchanges = {exchange.key: exchange for solution in solutions for exchange in solution.exchanges}
    cost = Cost.total(exchange.cost for exchange in exchanges.values())
    choices = [_choice(index, solution) for index, solution in enumerate(solutions)]
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": MODEL_NAME,
        "choices": choices,
        "usage": {
            "prompt_tokens": cost.prompt_tokens,
            "completion_tokens": cost.completion_tokens,
            "total_tokens": cost.tokens,
        },
        "codecot": choices[0]["codecot"] | {"requests": cost.requests, "dollars": cost.dollars},
    }


def _choice(index: int, solution: Solution) -> dict[str, Any]:
    last = None if solution.answer.exchange is None else solution.exchanges[solution.answer.exchange]
    return {
        "index": index,
        "message": {"role": "assistant", "content": fenced(solution.code)},
        "finish_reason": "content_filter" if last and last.filtered else "length" if last and last.cut_off else "stop",
        "codecot": {"verdict": solution.verdict, "reason": solution.reason},
    }


def _chunks(completion: dict[str, Any], with_usage: bool) -> Iterator[dict[str, Any]]:
    common = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for choice in completion["choices"]:
        ending = {name: value for name, value in choice.items() if name != "message"}
        yield common | {"choices": [{"index": choice["index"], "delta": choice["message"], "finish_reason": None}]}
        yield common | {"choices": [ending | {"delta": {}}], "codecot": completion["codecot"]}
    if with_usage:
        yield common | {"choices": [], "usage": completion["usage"], "codecot": completion["codecot"]}


async def _error(request: Request, error: Exception) -> Response:
    """Words any failure as OpenAI does."""
    status, code, message = 500, "server_error", "The service failed. Its log says why."
    if isinstance(error, HTTPException):
        status, code, message = error.status_code, getattr(error, "code", "unknown_url"), error.detail
        if not isinstance(error, _Refusal):
            message += ". The service has GET /v1/models and POST /v1/chat/completions."
    elif isinstance(error, CodeCoTError):
        status, code = next((status, code) for kind, status, code in _FAILURES if isinstance(error, kind))
        message = str(error)
        if isinstance(error, BudgetSpent):
            message = "The service has spent its budget. Start it again to spend as much more."
        if status > 400:
            log.warning("%s", message)
    kind = "server_error" if status >= 500 else code if status == 429 else "invalid_request_error"
    content = json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})
    # OpenAI's clients would ask again after any 429 or 5xx, though the model has had its tries and may bill more.
    retry = {"x-should-retry": json.dumps(code in ("rate_limit_exceeded", "model_unavailable"))}
    return Response(content, status, retry, media_type="application/json")
