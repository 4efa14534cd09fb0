"""The terminal views and the model card, on what the commands measure."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from rlvr.files import read_json, write_rows
from rlvr.reporting import terminal
from rlvr.reporting.metrics import interval, p_value, percent, points
from rlvr.reporting.model_card import model_card
from rlvr.runs.results import results_in

PREFERRED, OTHER = "A full and careful reply.", "Nope."


@pytest.fixture
def shown(capfd):
    """What a result's view prints, with every run of white space as one space."""

    def show(result):
        capfd.readouterr()
        getattr(terminal, f"show_{result['kind']}")(result)
        return " ".join(capfd.readouterr().out.split())

    return show


def newest(evals, kind):
    return next(saved.result for saved in results_in(evals) if saved.kind == kind)


def test_numbers_have_a_sign_but_no_negative_zero():
    assert points(-0.0001) == "+0.0 pts"
    assert interval((-0.012, 0.05)) == "-1.2 to +5.0 pts"


def test_a_tiny_p_value_is_a_bound():
    assert p_value(0.00009) == "p < 0.0001"
    assert p_value(0.0386) == "p = 0.039"


def test_an_evaluation_gives_the_lift_and_its_verdict(shown, folder):
    result = newest(folder / "evals", "eval")
    out = shown(result)
    assert f"tuned pass@1: {percent(result['tuned']['pass_at_1'])} lift: {points(result['lift'])}" in out
    assert f"95% interval: {interval(result['lift_ci'])}, {p_value(result['p_value'])}" in out
    assert "too large to be chance" in out
    assert "about this adapter, not about the recipe" in out


def test_passk_gives_each_k_its_lift_and_the_textbook_figure(shown, folder):
    result = newest(folder / "evals", "passk")
    base, tuned, lift = result["base"], result["tuned"], result["lift_at_k"]["2"]
    row = [
        f"pass@2 {percent(base['pass_at_k']['2'])} {percent(tuned['pass_at_k']['2'])}",
        f"{points(lift['lift'])} ({interval(lift['lift_ci']).removesuffix(' pts')})",
        f"{percent(base['textbook_pass_at_k']['2'])} / {percent(tuned['textbook_pass_at_k']['2'])}",
    ]
    assert " ".join(row) in shown(result)


def test_choice_warns_of_a_letter_that_dominates(shown, folder):
    result = newest(folder / "evals", "choice")
    assert f"{result['base']['dominant']} dominates: the base model picks it" in shown(result)


@pytest.mark.parametrize("kind", ["eval", "passk", "choice", "perplexity"])
def test_a_model_alone_shows_no_tuned_arm(shown, alone, kind):
    out = shown(newest(alone, kind))
    assert "base" in out
    assert "tuned" not in out


class Judge(BaseHTTPRequestHandler):
    """Picks the preferred answer wherever it stands."""

    def do_POST(self):
        asked = self.rfile.read(int(self.headers["Content-Length"])).decode()
        verdict = "A" if asked.index(PREFERRED) < asked.index(OTHER) else "B"
        choice = {"message": {"role": "assistant", "content": f"Verdict: {verdict}"}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def judge_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.mark.parametrize(("pairs", "significant"), [(5, False), (6, True)])
def test_a_judge_needs_six_wins_in_a_row_to_be_believed(rlvr, tmp_path, judge_url, pairs, significant):
    rows = [{"question": f"Why {number}?", "a": OTHER, "b": PREFERRED, "label": "b"} for number in range(pairs)]
    write_rows(tmp_path / "pairs.jsonl", rows)
    out = rlvr("judge", "--data", "pairs.jsonl", "--judge", "referee", "--judge-url", judge_url).out
    assert "win rate of b over a: 100.0%" in out
    assert ("may be noise" not in out) == significant
    assert ("favours the longer" in out) == significant


def test_a_judge_that_cannot_be_read_has_no_win_rate(shown, folder):
    out = shown(newest(folder / "evals", "judge"))
    assert "win rate: none" in out
    assert "may be noise" not in out


def test_the_card_gives_the_lift_and_no_path_of_this_machine(folder, checkout):
    results = [saved.result for saved in results_in(folder / "evals")]
    card, headline = (
        model_card(read_json(folder / "run.json"), results, 1e-7, "vllm serve .", None),
        newest(folder / "evals", "eval"),
    )
    assert f"({points(headline['lift'])}, 95% interval {interval(headline['lift_ci'])})" in card
    assert str(checkout) not in card


def test_the_card_of_an_unmeasured_adapter_says_so_and_keeps_a_label(folder):
    record = read_json(folder / "run.json")
    record["settings"]["data"] = "<120 rows 3fa2c1>"
    card = model_card(record, [], 1e-7, "vllm serve .", None)
    assert "tuned on &lt;120 rows 3fa2c1&gt;" in card
    assert "has no current evaluation" in card
