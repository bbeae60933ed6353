import multiprocessing
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.scripted import HANG_UP, NAME, CutOff, Refusal

import codecot
from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Message
from codecot.models.hosted import Hosted
from codecot.models.request import (
    BudgetSpent,
    ContextOverflow,
    ModelError,
    ModelSettingError,
    Request,
    RequestFailed,
    Unavailable,
)


def request(text="Hello", **settings):
    return Request(messages=[Message(role="user", content=text)], **{"temperature": 0.0, "max_tokens": 9} | settings)


def in_turn(*answers):
    waiting = list(answers)
    return lambda asked: waiting.pop(0) if len(waiting) > 1 else waiting[0]


def slowly(asked):
    time.sleep(0.2)
    return "slow"


def test_a_request_is_asked_once_and_costs_the_same_from_the_store(scripted):
    server = scripted(lambda asked: f"reply {len(server.asked)}")
    first, second = server.connect(), server.connect()
    assert first.ask(request(), "draft") == second.ask(request(), "draft")
    assert (first.spent.requests, second.spent.requests) == (1, 0)
    assert second.ask(request(sample=1), "draft").reply == "reply 2"


def test_the_key_of_a_request_never_changes():
    assert request().key("m") == "644ccee1207a20b948224de0833501bb70e0b5f58996815385f5c1a38b6b70df"


def test_the_same_name_on_another_server_is_another_model(scripted):
    replies = [scripted(in_turn(text)).connect().ask(request(), "draft").reply for text in ("one", "two")]
    assert replies == ["one", "two"]


def test_stored_replies_need_no_server(scripted):
    server = scripted(in_turn("kept"))
    server.connect().ask(request(), "draft")
    server.close()
    assert server.connect().ask(request(), "draft").reply == "kept"


def test_threads_that_need_the_same_reply_ask_once(scripted):
    server = scripted(slowly)
    model = server.connect()
    with ThreadPoolExecutor(8) as pool:
        assert {exchange.reply for exchange in pool.map(model.ask, [request()] * 8, ["draft"] * 8)} == {"slow"}
    assert len(server.asked) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_processes_ask_once_and_their_spending_adds_up(scripted):
    server = scripted(slowly)
    model = server.connect()
    model.ask(request("Before the fork"), "draft")
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=model.ask, args=(request(f"Text {n % 2}"), "draft")) for n in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert len(server.asked) == model.spent.requests == 3


@pytest.mark.parametrize("failure", [Refusal(429), Refusal(500), Refusal(503), HANG_UP])
def test_passing_failures_are_retried(scripted, failure):
    server = scripted(in_turn(failure, failure, "at last"))
    assert server.connect().ask(request(), "draft").reply == "at last"
    assert len(server.asked) == 3


def test_a_time_out_is_retried(scripted):
    server = scripted(lambda asked: "in time" if len(server.asked) > 1 else time.sleep(1) or "late")
    assert server.connect(request_timeout=0.3).ask(request(), "draft").reply == "in time"


def test_a_slow_listing_is_tried_again(scripted, monkeypatch):
    monkeypatch.setattr("codecot.models.server.LISTING_SECONDS", 0.5)
    server, waits = scripted(), iter([1])
    server.listed, server.before_listing = {"max_model_len": 999}, lambda: time.sleep(next(waits, 0))
    assert server.connect().context_tokens() == 999


def test_waits_grow_and_retry_after_is_obeyed(scripted, monkeypatch):
    waits = []
    monkeypatch.setattr("codecot.models.provider.sleep", waits.append)
    server = scripted(in_turn(*[Refusal(500)] * 3, Refusal(429, headers={"Retry-After": "7"}), "done"))
    server.connect().ask(request(), "draft")
    assert waits[0] < waits[1] < waits[2] < waits[3] == 7


def test_a_failed_request_is_not_stored(scripted):
    server = scripted(in_turn(Refusal(500)))
    with pytest.raises(Unavailable, match="Gave up after 6 tries"):
        server.connect().ask(request(), "draft")
    server.answer = in_turn("back")
    assert server.connect().ask(request(), "draft").reply == "back"


@pytest.mark.parametrize(
    ("refusal", "kind", "words"),
    [
        (Refusal(401), ModelSettingError, "OPENAI_API_KEY"),
        (Refusal(429, "You exceeded your current quota, please check your plan."), ModelError, "quota"),
        (Refusal(429, "insufficient_quota"), ModelError, "quota"),
        (Refusal(402), ModelError, "Add credit"),
        (Refusal(429, headers={"Retry-After": "9000"}), ModelError, "run again then"),
        (Refusal(400, "This model's maximum context length is 8 tokens"), ContextOverflow, "--shots"),
        (Refusal(400, "the request exceeds the available context size"), ContextOverflow, "overflow"),
        (Refusal(400, "Flagged by a filter"), RequestFailed, "Flagged"),
    ],
)
def test_lasting_failures_are_named_and_not_retried(scripted, refusal, kind, words):
    server = scripted(in_turn(refusal))
    with pytest.raises(kind, match=words) as failure:
        server.connect().ask(request(), "draft")
    assert (type(failure.value), len(server.asked)) == (kind, 1)


def test_a_wrong_key_fails_the_check_and_is_not_repeated(scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-key-123")
    with pytest.raises(InputError, match="Set OPENAI_API_KEY") as failure:
        scripted(key="right").connect().check()
    assert "sk-wrong" not in str(failure.value)


def test_a_wrong_name_lists_the_right_ones(scripted):
    with pytest.raises(InputError, match="it offers openai/scripted"):
        codecot.connect("openai/scriptde", scripted().url).ask(request(), "draft")


def test_the_right_names_keep_the_address_of_a_wrong_one(scripted):
    url = scripted().url
    with pytest.raises(InputError, match=f"it offers openai/scripted@{url}"):
        codecot.connect(f"scriptde@{url}").ask(request(), "draft")


def test_a_wrong_address_says_what_to_change(scripted):
    with pytest.raises(InputError, match="end in /v1"):
        codecot.connect(NAME, scripted().url.removesuffix("/v1")).ask(request(), "draft")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match=r"Cannot reach .* --base-url"):
            codecot.connect(NAME, f"http://127.0.0.1:{unused.getsockname()[1]}/v1").check()


def test_settings_that_a_reasoning_model_refuses_are_left_out(scripted):
    def answer(asked):
        if "max_tokens" in asked.body:
            return Refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return Refusal(400, "'temperature' does not support 0") if "temperature" in asked.body else "thought"

    server = scripted(answer)
    model = server.connect()
    assert [model.ask(request(text), "draft").reply for text in "ab"] == ["thought"] * 2
    assert (len(server.asked), server.asked[-1].body["max_completion_tokens"]) == (4, 9)


def test_odd_replies_are_kept_as_they_are(scripted):
    model = scripted(in_turn(CutOff("def f("), "", "half \ud800 a pair\x00")).connect()
    replies = [model.ask(request(text), "draft") for text in "abc"]
    assert [(e.reply, e.cut_off) for e in replies] == [("def f(", True), ("", False), ("half ? a pair\x00", False)]


def test_a_price_is_listed_given_or_unknown(scripted):
    server = scripted(in_turn("x" * 400), models=("scripted", "gpt-4o-mini"))
    listed = codecot.connect("openai/gpt-4o-mini", server.url)
    models = [server.connect(), server.connect(price="1,10"), listed]
    dollars = [model.ask(request("y" * 4000), "draft").cost.dollars for model in models]
    assert dollars == [None, pytest.approx(0.002), pytest.approx(0.00021)]


def test_a_budget_holds_with_many_workers(scripted):
    server = scripted(in_turn("x" * 400))
    model = server.connect(price="0,10000", budget=4.5)  # a dollar a reply
    with ThreadPoolExecutor(16) as pool:
        outcomes = [pool.submit(model.ask, request(f"Text {n}"), "draft") for n in range(16)]
    assert len(server.asked) == 5
    assert sum(isinstance(outcome.exception(), BudgetSpent) for outcome in outcomes) == 11


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"budget": 1}, "--budget needs a price"),
        ({"budget": -1}, "--budget cannot be"),
        ({"price": "cheap"}, "--price cannot be"),
        ({"budget": float("nan")}, "--budget cannot be"),
        ({"request_timeout": 0}, "--request-timeout cannot be"),
        ({"reasoning_effort": "lots"}, "--reasoning-effort cannot be 'lots'.*'minimal'"),
        ({"reasoning_effort": "HIGH", "thinking": False}, "contradicts --reasoning-effort high"),
        ({"temperature": 3}, "--temperature cannot be"),
        ({"base_url": "localhost:8000"}, "not a web address"),
        ({"model": None}, "needs --model"),
    ],
)
def test_bad_settings_are_named(scripted, settings, words):
    with pytest.raises(InputError, match=words):
        codecot.connect(**{"model": NAME, "base_url": scripted().url} | settings)


def test_a_hosted_model_without_its_key_names_the_variable():
    with pytest.raises(InputError, match="Set OPENAI_API_KEY"):
        codecot.connect("openai/gpt-4o-mini").check()
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY"):
        codecot.connect("anthropic/claude-haiku-4-5").ask(request(), "draft")


def test_a_dspy_provider_is_reached_retried_and_stored(scripted, monkeypatch):
    server = scripted(in_turn(Refusal(503), "through DSPy"))
    monkeypatch.setenv("DEEPSEEK_API_BASE", server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "none")
    model = codecot.connect("deepseek/scripted")
    assert isinstance(model._endpoint.provider, Hosted)
    assert [model.ask(request(), "draft").reply for _ in range(2)] == ["through DSPy"] * 2
    assert (len(server.asked), model.source.identity) == (2, f"deepseek/scripted at {server.url}")


def test_a_damaged_or_newer_store_is_named_and_left_alone(scripted, tmp_path):
    path = tmp_path / "replies.sqlite"
    path.write_text("not a database, but somebody's notes" * 9)
    with pytest.raises(InputError, match="is damaged"):
        scripted().connect(store=tmp_path).ask(request(), "draft")
    assert path.read_text().startswith("not a database")
    path.unlink()
    sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match="newer codecot"):
        scripted().connect(store=tmp_path).ask(request(), "draft")


def test_a_full_disk_is_named(scripted):
    model = scripted(in_turn("x" * 100_000)).connect()
    with model._endpoint.store.database() as database:
        database.execute("PRAGMA max_page_count = 12")
    with pytest.raises(CodeCoTError, match="disk is full"):
        model.ask(request(), "draft")


def test_loopback_requests_skip_the_proxy(scripted, monkeypatch):
    proxy, server = scripted(), scripted(in_turn("direct"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert server.connect().ask(request(), "draft").reply == "direct"
