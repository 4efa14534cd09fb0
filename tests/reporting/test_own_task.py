"""The views of a real run with two sets, a system turn, no gold, several turns and part credit."""

import pytest

from rlvr.reporting import metrics
from rlvr.reporting.metrics import points
from rlvr.reporting.terminal import show_eval, stdout
from rlvr.runs.folder import Run
from rlvr.runs.results import open_result
from tests.reporting.folders import edit, edit_settings, markup, words


@pytest.fixture
def result(game, monkeypatch):
    monkeypatch.setattr(stdout, "_width", 200)
    return open_result(game / "evals" / "eval").result | {"samples": ""}


@pytest.mark.parametrize("flags", [[], ["--rollouts"]])
def test_samples_show_and_search_every_turn(rlvr, result, flags):
    out = rlvr("samples", *flags).out
    for part in ("system: Play fair.", "user: Once more?", "assistant: ", "set: hats.jsonl", "score 0."):
        assert part in out
    assert "gold:" not in out
    for text, found in (("once MORE", True), ("play fair", True), ("never said", False)):
        assert bool(rlvr("samples", *flags, "--search", text, "--json").json["matched"]) == found


def test_the_terminal_and_the_page_give_the_score_lift_and_each_set(rlvr, result, capfd):
    show_eval(result)
    printed, page = " ".join(capfd.readouterr().out.split()), words(rlvr("report", "--json"))
    gain, (low, high) = result["score_lift"]["lift"], result["score_lift"]["lift_ci"]
    for text in (printed, page):
        assert f"{gain:+z.3f} (95% interval {low:+.3f} to {high:+.3f})" in text
        assert all(f"{result[arm]['mean_score']:.3f}" in text for arm in ("base", "tuned"))
        assert "in tags" not in text
        for name, part in result["sets"].items():
            rates = " ".join(f"{part[arm]['pass_at_1']:.1%}" for arm in ("base", "tuned"))
            assert f"{name} ({part['n']}) {rates} {points(part['lift'])}" in text
    assert f"{high:+.3f}): may be noise" in printed


def test_a_clear_score_lift_is_not_called_noise(rlvr, game, result):
    edit(game / "evals" / "eval" / "results.json", score_lift={"n": 4, "lift": 0.2, "lift_ci": [0.1, 0.3]})
    assert "+0.200 (95% interval +0.100 to +0.300), which is too large" in words(rlvr("report", "--json"))


def test_a_model_alone_has_a_mean_score_only_with_part_credit(result):
    assert [len(each.values) for each in metrics.of_score({"base": result["base"]})] == [1]
    assert metrics.of_score({"base": result["base"] | {"mean_score": result["base"]["pass_at_1"]}}) == []


def test_a_run_that_asked_for_tags_and_has_no_part_credit_reads_as_before(rlvr, folder):
    text = words(rlvr("report", "--json"))
    assert "right, in tags" in text
    assert "mean score" not in text


def test_the_page_names_the_mix_and_draws_score_and_turns(rlvr, game):
    edit_settings(game, reward=["a.py:short"], reward_weight=[0.5], trl={"epsilon": 0.1})
    outcome, (hats, cups) = rlvr("report", "--json"), Run(game).read()["settings"]["data"]
    for part in (f"GRPO on {hats} + {cups} for", f"data {hats}, {cups}", "reward_weight 0.5", "trl epsilon = 0.1"):
        assert part in words(outcome)
    assert "Tested on" not in words(outcome)
    assert "<h3>Score</h3>" in markup(outcome)
    assert "<h3>Turns</h3>" in markup(outcome)


def test_progress_shows_the_score_where_it_is_not_correctness(played):
    run, progress = played
    assert f"  score {Run(run).history()[-1]['score']:.2f}  reward" in progress
