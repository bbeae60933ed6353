"""Servers that bend OpenAI's protocol, as gateways and self-hosted engines do."""

import json

import pytest
from support.scripted import NAME, Raw, Refusal

import codecot
from codecot.exchange import Message
from codecot.models import errors
from codecot.models.request import Request


def ask(model, text="Hello", temperature=0.0):
    request = Request(messages=[Message(role="user", content=text)], temperature=temperature, max_tokens=9)
    return model.ask(request, "draft")


def test_a_reply_needs_neither_content_nor_usage(scripted):
    exchange = ask(scripted(lambda asked: Raw({"choices": [{"message": {"content": None}}]})).connect(), "x" * 30)
    assert (exchange.reply, exchange.cost.prompt_tokens) == ("", 10)


@pytest.mark.parametrize(
    "fields",
    [
        {"choices": [{"message": {"content": None}, "finish_reason": "error"}]},
        {"choices": [{"message": {"content": "def f("}, "finish_reason": "abort"}]},
        {"choices": [{"message": {"content": ""}, "error": {"code": 502, "message": "Upstream failed"}}]},
    ],
)
def test_a_reply_that_the_server_broke_off_is_asked_again(scripted, fields):
    server = scripted(lambda asked: Raw(fields) if len(server.asked) == 1 else "whole")
    assert ask(server.connect()).reply == "whole"


def test_a_spent_quota_under_status_200_stops_at_once(scripted):
    server = scripted(lambda asked: Raw({"error": {"code": 402, "message": "Out of money"}}))
    with pytest.raises(errors.ModelError, match="Add credit"):
        ask(server.connect())
    assert len(server.asked) == 1


def test_a_refusal_that_quotes_the_request_does_not_cost_the_temperature(scripted):
    def answer(asked):
        is_refused = asked.question == "Bad" or "seed" in asked.body
        return Refusal(400, f"Invalid: {json.dumps(asked.body)}") if is_refused else "fine"

    server = scripted(answer)
    model = server.connect()
    with pytest.raises(errors.RequestFailed):
        ask(model, "Bad")
    assert ask(model, temperature=0.5).reply == "fine"
    assert server.asked[-1].body["temperature"] == 0.5


def test_an_address_may_have_a_query(scripted):
    server = scripted(lambda asked: asked.path)
    assert ask(codecot.connect(NAME, f"{server.url}?api-version=1")).reply == "/v1/chat/completions?api-version=1"


def test_a_retry_after_of_zero_still_backs_off(scripted, monkeypatch):
    waits = []
    monkeypatch.setattr("codecot.models.backend.sleep", waits.append)
    ask(scripted(lambda asked: "fine" if len(waits) == 2 else Refusal(429, headers={"Retry-After": "0"})).connect())
    assert 0 < waits[0] < waits[1]


def test_a_key_that_a_provider_quotes_is_not_repeated(scripted, monkeypatch):
    server = scripted(lambda asked: Refusal(400, "No access for made-up-secret-1234"))
    monkeypatch.setenv("DEEPSEEK_API_BASE", server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "made-up-secret-1234")
    with pytest.raises(errors.RequestFailed, match=r"No access for \[key\]"):
        ask(codecot.connect("deepseek/scripted"))


def test_replies_of_an_outside_engine_are_stored_as_those_of_the_weights(scripted, monkeypatch, tmp_path):
    weights = tmp_path / "weights.gguf"
    weights.write_bytes(b"GGUF" + bytes(64))  # our own engine could not start on these
    server = scripted(lambda asked: "from outside", key="engine-key", models=("local",))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CODECOT_API_KEY", "engine-key")
    monkeypatch.setenv("CODECOT_ENGINE_URL", server.url)
    assert ask(codecot.connect(f"local:{weights}")).reply == "from outside"
    monkeypatch.delenv("CODECOT_ENGINE_URL")
    assert ask(codecot.connect(f"local:{weights}")).reply == "from outside"
    assert len(server.asked) == 1
    monkeypatch.setenv("CODECOT_ENGINE_URL", "localhost:8000")
    with pytest.raises(codecot.InputError, match="CODECOT_ENGINE_URL is not a web address"):
        codecot.connect(f"local:{weights}")
