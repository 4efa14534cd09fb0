"""`rlvr judge` against a scripted server on loopback."""

import json
import os
import re
import signal
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from scipy.stats import binomtest

from rlvr.files import read_rows
from rlvr.model import endpoint
from rlvr.model.endpoint import HARMLESS
from tests.tiny import write_rows

KEY = "sk-test/0123456789abcdef"


def completion(text, finish="stop"):
    return 200, {}, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish}]})


def longer_wins(body):
    if body["messages"][0]["content"] == HARMLESS:
        return completion("ready")
    a, b = re.findall(r"\[Answer [AB]\]\n(.*)", body["messages"][0]["content"])
    return completion(f"Verdict: A is tempting.\nVerdict: {'A' if len(a) > len(b) else 'B'}")


class Handler(BaseHTTPRequestHandler):
    """Plays the server's script, an entry a request, and then prefers the longer answer."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append({"path": self.path, "key": self.headers["Authorization"], "body": body})
        step = self.server.script.pop(0) if self.server.script else longer_wins
        if answer := step(body) if callable(step) else step:
            status, headers, text = answer
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(text.encode())}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv(endpoint.KEY_VARIABLE, raising=False)
    monkeypatch.setattr(endpoint, "FIRST_WAIT", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.script, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def judge(rlvr, server, tmp_path):
    rows = [{"prompt": f"Q{n}", "a": "short", "b": "much longer", "model_a": "acme-1"} for n in range(3)]
    data = write_rows(tmp_path / "pairs.jsonl", rows)

    def call(*words, url=server.url, name="acme-2", at_once=1):
        where = ["--judge", name, "--judge-url", url, "--judge-concurrency", at_once]
        return rlvr("judge", "--data", data, "--json", *where, *words)

    return call


def test_both_orders_are_asked_several_at_once_and_only_once(judge, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    together = threading.Barrier(3, timeout=10)
    server.script = [lambda body: (together.wait(), longer_wins(body))[1]] * 3
    result = judge(at_once=3).json
    assert (result["wins"], result["longer"]["rate"], result["same_family"]) == (3, 1.0, True)
    assert {(seen["path"], seen["key"]) for seen in server.seen} == {("/v1/chat/completions", None)}
    assert (judge().json["wins"], len(server.seen)) == (3, 6)
    assert (judge("--fresh").json["wins"], len(server.seen)) == (3, 12)
    assert (judge(name="other").json["same_family"], len(server.seen)) == (False, 18)


def test_passing_trouble_is_retried(judge, server):
    server.script = [(429, {}, "slow down"), (503, {}, ""), None, lambda body: time.sleep(1.2)]
    outcome = judge("--judge-timeout", 1)
    assert (outcome.json["wins"], len(server.seen)) == (3, 10)
    assert "no answer in 1 s" in outcome.err


def test_retry_after_is_obeyed_within_bounds(judge, server):
    times = []
    server.script = [
        lambda body: times.append(time.monotonic()) or (429, {"Retry-After": 1}, ""),
        lambda body: times.append(time.monotonic()) or (429, {"Retry-After": 3600}, ""),
    ]
    judge().fails_with("429", "3600 s")
    assert times[1] - times[0] >= 1
    assert endpoint.retry_after(formatdate(time.time() + 60, usegmt=True)) == pytest.approx(60, abs=5)
    assert endpoint.retry_after("soon") == 0


def test_verdicts_survive_a_failure(judge, server):
    server.script = [longer_wins] * 2 + [(500, {}, "down")] * 2 * endpoint.ATTEMPTS
    judge().fails_with("pairs.jsonl", "6 attempts", "500", "saved for the next try")
    assert len(server.seen) == 2 + 2 * endpoint.ATTEMPTS
    assert (judge().json["wins"], len(server.seen)) == (3, 6 + 2 * endpoint.ATTEMPTS)


def test_the_reply_on_its_way_survives_ctrl_c(judge, server):
    def interrupt(body):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.5)
        return longer_wins(body)

    server.script = [longer_wins, interrupt]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        assert (judge().code, len(server.seen)) == (130, 2)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (judge().json["wins"], len(server.seen)) == (3, 6)


def test_unreadable_replies_are_counted(judge, server):
    server.script = [completion("Hard to say."), completion("Verdict: A or B"), completion(None, "length")]
    result = judge().json
    assert (result["n"], result["wins"], result["losses"], result["ties"]) == (3, 1, 0, 0)
    assert [result["unreadable"][key] for key in ("pairs", "verdicts", "cut_off")] == [2, 3, 1]
    assert (judge().json["wins"], len(server.seen)) == (1, 6)
    assert (judge("--judge-max-tokens", 2000).json["wins"], len(server.seen)) == (2, 7)


ERROR_IN_200 = 200, {}, '{"error": {"message": "upstream overloaded", "code": 502}}'
FAILURES = [
    ((200, {}, '{"choices": []}'), "an empty one"),
    ((200, {}, '{"choices": [{"finish_reason": "content_filter"}]}'), "content_filter"),
    (completion(" \n"), "an empty one"),
    ((200, {}, "<html>Welcome</html>"), "no chat completion"),
    (completion(7), "no chat completion"),
    ((400, {}, '{"error": {"code": "content_filter"}}'), "content_filter"),
    ((400, {}, "maximum context length exceeded"), "maximum context length"),
    ((403, {}, "flagged by moderation"), "moderation"),
    ((500, {}, "cannot decode"), "cannot decode"),
    (ERROR_IN_200, "upstream overloaded"),
]


def failing(question, answer):
    return [lambda body: answer if question in body["messages"][0]["content"] else longer_wins(body)] * 100


@pytest.mark.parametrize(("answer", "words"), FAILURES, ids=range(len(FAILURES)))
def test_a_pair_that_always_fails_is_undecided_and_is_asked_for_again(judge, server, answer, words):
    server.script = failing("Q0", answer)
    for outcome in judge(at_once=2), judge():  # the second time, all that is asked for fails
        assert (outcome.code, outcome.json["wins"], outcome.json["unreadable"]["pairs"]) == (0, 2, 1)
        assert "pairs.jsonl, line 1" in outcome.err
        assert words in outcome.err
    assert words in read_rows(Path(outcome.json["samples"]))[0]["verdicts"][0]["error"]
    server.script, server.seen = [], []
    assert (judge().json["wins"], len(server.seen)) == (3, 2)


@pytest.mark.parametrize(("answer", "words"), FAILURES, ids=range(len(FAILURES)))
def test_an_endpoint_that_fails_on_everything_stops_the_command(judge, server, answer, words):
    server.script = [answer] * 100
    judge().fails_with("pairs.jsonl", words)
    assert not any("Q1" in str(seen["body"]) for seen in server.seen)


def test_so_does_one_that_begins_to_refuse_midway(judge, server):
    server.script = [longer_wins] * 3 + [(400, {}, "Your credit is used up")] * 100
    judge().fails_with("credit is used up", "saved for the next try")


@pytest.mark.parametrize(("answer", "words"), [((404, {}, ""), "/v1"), ((307, {"Location": "/elsewhere"}, ""), "307")])
def test_a_wrong_path_stops_at_once(judge, server, answer, words):
    server.script = [answer]
    judge().fails_with("pairs.jsonl", words)
    assert len(server.seen) == 1


def test_an_error_inside_a_200_is_retried(judge, server):
    in_choice = {"choices": [{"message": {"content": "Verdict: A"}, "error": {"code": 502}}]}
    server.script = [ERROR_IN_200, completion("Verdict: A", "error"), (200, {}, json.dumps(in_choice))]
    assert (judge().json["wins"], len(server.seen)) == (3, 9)


def test_an_empty_reply_in_an_older_cache_is_asked_for_again(judge, server):
    judge()
    saved = Path("evals/.verdicts.jsonl")
    first, *rest = read_rows(saved)
    write_rows(saved, [first | {"text": ""}, *rest])
    assert (judge().json["wins"], len(server.seen)) == (3, 7)


def test_fields_that_a_reasoning_model_refuses_are_changed(judge, server):
    server.script = [(400, {}, "Use max_completion_tokens"), (400, {}, "temperature is not supported")]
    outcome = judge()
    assert (outcome.json["wins"], outcome.err.count("refuses temperature")) == (3, 1)
    assert set(server.seen[-1]["body"]) == {"model", "messages", "stream", "max_completion_tokens"}


def test_the_key_reaches_only_the_server(judge, server, monkeypatch, tmp_path):
    monkeypatch.setenv(endpoint.KEY_VARIABLE, KEY + "\n")
    quoted = json.dumps({"error": f"bad key {KEY}"}).replace("/", "\\/")
    server.script = [(429, {}, KEY), completion(f"{KEY}\nVerdict: B"), (401, {}, quoted)]
    outcomes = [judge(), judge()]
    outcomes[0].fails_with("401", endpoint.KEY_VARIABLE)
    assert outcomes[1].json["wins"] == 3
    assert {seen["key"] for seen in server.seen} == {f"Bearer {KEY}"}
    for url in (
        server.url.replace("//", "//me:0123456789@"),
        f"{server.url}?k=0123456789",
        f"{server.url}/{KEY}",
    ):
        outcomes.append(judge(url=url))
        outcomes[-1].fails_with("bare address")
    monkeypatch.setenv(endpoint.KEY_VARIABLE, f"{KEY}\nmore")
    outcomes.append(judge())
    outcomes[-1].fails_with("no key has")
    files = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert "0123456789" not in "".join([*files, *(outcome.out + outcome.err for outcome in outcomes)])


def test_a_placeholder_key_does_not_spoil_replies(judge, monkeypatch):
    monkeypatch.setenv(endpoint.KEY_VARIABLE, "A")
    assert judge().json["wins"] == 3


def test_a_wrong_address_gets_one_message(judge, server):
    for url in ("", server.url.removeprefix("http://"), "http://", "http://127.0.0.1:port/v1"):
        judge(url=url).fails_with("http or https address")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        judge(url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1").fails_with("Start the server")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_loopback_bypasses_a_proxy(variable, judge, server, monkeypatch):
    """The server is also the proxy. A request that came through one would have the whole address as its path."""
    monkeypatch.setenv(variable, server.url.removesuffix("/v1"))
    monkeypatch.setenv(endpoint.KEY_VARIABLE, KEY)
    assert judge().json["wins"] == 3
    assert {seen["path"] for seen in server.seen} == {"/v1/chat/completions"}


class Contacted(BaseException):
    pass


@pytest.fixture
def offline(monkeypatch):
    """With a key set. Any name lookup or connection raises before it is made."""

    def contact(*_, **__):
        raise Contacted

    monkeypatch.setenv(endpoint.KEY_VARIABLE, KEY)
    monkeypatch.setattr(socket, "getaddrinfo", contact)
    monkeypatch.setattr(socket, "gethostbyname", contact)
    monkeypatch.setattr(socket.socket, "connect", contact)


@pytest.mark.parametrize("url", ["http://judge.invalid/v1", "HTTP://judge.invalid", "http://127.0.0.1.invalid/v1"])
def test_a_key_for_plain_http_is_refused_before_any_contact(url, judge, offline):
    judge(url=url).fails_with("unencrypted", "--allow-http-key")


def test_only_the_flag_lets_a_key_out_unencrypted(judge, offline):
    Path("settings.toml").write_text("allow-http-key = true")
    judge("--config", "settings.toml", url="http://judge.invalid/v1").fails_with("--allow-http-key")
    with pytest.raises(Contacted):
        judge("--allow-http-key", url="http://judge.invalid/v1")


def test_https_and_keyless_http_need_no_flag(judge, offline, monkeypatch):
    with pytest.raises(Contacted):
        judge(url="https://judge.invalid/v1")
    monkeypatch.delenv(endpoint.KEY_VARIABLE)
    with pytest.raises(Contacted):
        judge(url="http://judge.invalid/v1")


@pytest.mark.parametrize(("undecided", "significant"), [(1, True), (20, False)])
def test_pairs_that_the_judge_fails_on_cannot_make_a_win(undecided, significant, judge, server, tmp_path):
    write_rows(tmp_path / "pairs.jsonl", [{"prompt": f"Q{n}", "a": "a", "b": "bb"} for n in range(20 + undecided)])
    server.script = [completion("I cannot say.")] * 2 * undecided
    result = judge().json
    assert result["win_rate"] == 1
    assert result["p_value"] == pytest.approx(binomtest(20, 20 + undecided).pvalue)
    assert (result["win_rate_ci"][0] > 0.5) == significant
