import contextlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import uvicorn
from support.scripted import Refusal, block
from support.serving import Served, serving
from support.toy import toy_answer, toy_problem

from codecot import CodeCoT, Recipe
from codecot.service import MAX_BODY_BYTES, Service

ONE_DRAFT = Recipe(cot=False, steps=0)


def stub(number):
    return toy_problem(number)["prompt"]


def body(number=0, **fields):
    return {"messages": [{"role": "user", "content": stub(number)}], **fields}


@pytest.fixture
def serve():
    """Serves a recipe from a thread of this process, which spares each test the start-up of DSPy."""

    def start(model, recipe=ONE_DRAFT, workers=4, key=None):
        service = Service(lambda model: CodeCoT(recipe, model), model, workers, key)
        server = uvicorn.Server(uvicorn.Config(service.app, log_level="warning", lifespan="off"))
        listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        servers.callback(setattr, server, "should_exit", True)
        return Served(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")

    with contextlib.ExitStack() as servers:
        yield start


def test_the_command_gives_the_answers_of_run_and_can_keep_none(cli, scripted, toy_dataset, tmp_path):
    model = scripted()
    flags = [*model.flags, "--steps", "2"]
    assert cli("run", *flags, "--dataset", toy_dataset, "--out", tmp_path / "run").code == 0
    results = [json.loads(line) for line in (tmp_path / "run" / "results.jsonl").read_text().splitlines()]
    with serving(*flags, "--no-store", "--store", tmp_path / "unused") as served:
        assert [each.id for each in served.client().models.list()] == ["codecot"]
        for result in results:
            reply = served.ask(f"Please complete this function:\n```python\n{result['prompt']}```")
            assert reply.choices[0].message.content == block(result["solution"]["code"])
            assert reply.codecot["verdict"] == result["solution"]["verdict"]
            costs = [exchange["cost"] for exchange in result["solution"]["exchanges"]]
            assert reply.usage.total_tokens == sum(cost["prompt_tokens"] + cost["completion_tokens"] for cost in costs)
    assert {result["solution"]["verdict"] for result in results} == {"passed", "failing"}
    assert not any(b"plus_" in file.read_bytes() for file in (tmp_path / "unused").rglob("*") if file.is_file())


def test_a_stream_holds_the_same_answer_and_usage(serve, scripted):
    served = serve(scripted().connect())
    whole = served.ask(stub(3))
    chunks = list(served.ask(stub(3), stream=True, stream_options={"include_usage": True}))
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert "".join(choice.delta.content or "" for choice in choices) == whole.choices[0].message.content
    assert (choices[-1].finish_reason, chunks[-1].usage, chunks[-1].codecot) == ("stop", whole.usage, whole.codecot)


def test_several_choices_are_independent_samples(serve, scripted):
    model = scripted()
    assert len(serve(model.connect()).ask(stub(0), n=3).choices) == 3
    assert [asked.sample for asked in model.asked if asked.purpose == "draft"] == [1, 2, 3]


def test_usage_is_what_was_asked_even_without_a_store(serve, scripted):
    model = scripted()
    reply = serve(model.connect(keep_replies=False), Recipe()).ask(stub(0), n=3)
    assert reply.codecot["requests"] == len(model.asked) == 4


def test_the_service_goes_on_with_new_weights(serve, scripted):
    model = scripted()
    model.listed = {"digest": "a"}
    served = serve(model.connect())
    served.ask(stub(0))
    model.listed = {"digest": "b"}
    time.sleep(1.1)  # the listing is read again after a pause
    served.ask(stub(0))
    assert model.purposes() == ["draft", "draft"]


def test_plain_words_are_solved_against_the_requests_own_tests(serve, scripted):
    model = scripted(lambda asked: block("def plus_1(x):") if asked.purpose == "other" else toy_answer(asked))
    reply = serve(model.connect(), Recipe()).ask("Add one.", extra_body={"tests": ["assert plus_1(1) == 2"]})
    assert reply.codecot["verdict"] == "passed"
    assert model.purposes()[-2:] == ["draft", "refine"]
    assert reply.codecot["requests"] == 3


def test_requests_run_side_by_side_up_to_the_workers(serve, scripted):
    together, running, most = threading.Barrier(3, timeout=60), set(), []

    def answer(asked):
        running.add(asked.function)
        together.wait()
        most.append(len(running))
        running.remove(asked.function)
        return toy_answer(asked)

    served = serve(scripted(answer).connect(), workers=3)
    with ThreadPoolExecutor(9) as clients:
        assert len(list(clients.map(served.ask, map(stub, range(9))))) == 9
    assert max(most) == 3


def test_a_request_beyond_the_open_ones_is_a_429(serve, scripted, monkeypatch):
    monkeypatch.setattr("codecot.service.MAX_OPEN_REQUESTS", 1)
    asking, refused = threading.Event(), threading.Event()

    def answer(asked):
        asking.set()
        refused.wait(60)
        return toy_answer(asked)

    served = serve(scripted(answer).connect())
    with ThreadPoolExecutor(1) as clients:
        first = clients.submit(served.ask, stub(0))
        assert asking.wait(60)
        status = httpx.post(f"{served.url}/chat/completions", json=body(1)).status_code
        refused.set()
    assert status == 429
    assert first.result().choices and served.ask(stub(1)).choices


def test_a_spent_budget_is_a_429(serve, scripted):
    served = serve(scripted().connect(budget=0.000001, price="10,10"))
    served.ask(stub(0))
    with pytest.raises(openai.RateLimitError, match="spent its budget") as refusal:
        served.ask(stub(1), stream=True)
    assert refusal.value.code == "insufficient_quota"


def test_a_failure_of_the_model_is_not_blamed_on_the_client(serve, scripted):
    served = serve(scripted(lambda asked: Refusal(401, "bad key")).connect())
    with pytest.raises(openai.InternalServerError) as refusal:
        served.ask(stub(0))
    assert refusal.value.status_code == 502


def test_a_client_that_hangs_up_stops_the_spending(serve, scripted):
    asking, gone = threading.Event(), threading.Event()

    def answer(asked):
        asking.set()
        gone.wait(60)
        return toy_answer(asked)

    model = scripted(answer)
    served = serve(model.connect(), Recipe(ensemble=5, steps=0, examples=True, tests=False), workers=1)
    content = json.dumps(body(2))  # never right, so it would take all five drafts
    with socket.create_connection(("127.0.0.1", httpx.URL(served.url).port)) as client:
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
        client.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{content}".encode())
        assert asking.wait(60)
    served.client().models.list()
    time.sleep(0.1)
    gone.set()
    served.ask(stub(0))  # the one worker is free again
    assert [asked.function for asked in model.asked if asked.purpose == "draft"] == ["plus_2", "plus_0"]


@pytest.mark.parametrize(
    ("sent", "status", "said"),
    [
        ({"json": body(), "headers": {"Origin": "https://example.com"}}, 403, "need a key"),
        ({"json": body(), "headers": {"Host": "rebound.example.com"}}, 403, "need a key"),
        ({"content": json.dumps(body()), "headers": {"Content-Type": "text/plain"}}, 415, "application/json"),
        ({"json": body(padding="x" * MAX_BODY_BYTES)}, 413, "bytes"),
        ({"content": "[" * 100_000, "headers": {"Content-Type": "application/json"}}, 400, "Invalid JSON"),
        ({"json": {"prompt": "x"}}, 400, "messages"),
        ({"json": {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}}, 400, "'text'"),
        ({"json": {"messages": [{"role": "system", "content": "Be brief."}]}}, 400, "holds a task"),
        ({"json": body(tests="assert (")}, 400, "not Python"),
        ({"json": body(n=0)}, 400, "n: "),
    ],
)
def test_a_bad_request_is_refused_as_openai_would_and_costs_nothing(serve, scripted, sent, status, said):
    model = scripted()
    response = httpx.post(f"{serve(model.connect()).url}/chat/completions", **sent)
    assert response.status_code == status
    assert said in response.json()["error"]["message"]
    assert "draft" not in model.purposes()


def test_an_unknown_path_names_the_known_ones(serve, scripted):
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        serve(scripted().connect()).client().responses.create(model="codecot", input="x")


def test_with_a_key_only_its_holders_are_served(serve, scripted):
    served = serve(scripted().connect(), key="secret")
    with pytest.raises(openai.AuthenticationError):
        served.ask(stub(0))
    assert served.client("secret").chat.completions.create(model="any", **body()).choices


def test_another_address_than_loopback_needs_a_key(cli):
    finished = cli("serve", "--host", "0.0.0.0")
    assert finished.code == 2
    assert "CODECOT_SERVE_KEY" in finished.err


def test_a_port_in_use_is_named(cli, scripted):
    model = scripted()
    finished = cli("serve", *model.flags, "--port", httpx.URL(model.url).port)
    assert finished.code == 2
    assert "--port" in finished.err
