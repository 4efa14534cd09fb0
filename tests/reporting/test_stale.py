"""A result that no longer describes its run is left out or marked, in every view."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from rlvr.cli import main
from rlvr.commands import evaluate as evaluate_module
from rlvr.files import read_json, write_rows
from rlvr.model import source
from tests.reporting.folders import (
    FORMAT_1,
    append,
    change_adapter,
    change_golds,
    copy,
    edit,
    edit_settings,
    kinds,
    relocate,
    stale,
    words,
)

VERIFIER = """
from pathlib import Path

def check(completion, gold):
    return f">{gold}<" in completion or (gold != "2" and Path(__file__).with_name("lenient").exists())
"""
PASSK = "passk", "--trust-run", "--samples", 2, "--limit", 2


def change_weights():
    """In place, and with the size and the date that the file had."""
    path = Path("model/model.safetensors")
    kept, content = shutil.copy2(path, "kept"), bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    shutil.copystat(kept, path)


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    root = Path(shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("stale") / "checkout"))
    relocate(root, "/tmp/format1")
    run = root / "grpo-reasoner"
    shutil.rmtree(run / "evals")
    (root / "mine.py").write_text(VERIFIER)
    edit_settings(run, verifier=f"{root}/mine.py:check")
    with chdir(root):
        for command in (("eval", "--trust-run"), PASSK, ("perplexity", "--data", "text.txt", "--lines", 3)):
            main(list(map(str, command)))
    return root


@pytest.fixture
def new(measured, tmp_path):
    """The same run with today's results: an evaluation, pass@k and a perplexity."""
    relocate(shutil.copytree(measured, tmp_path, dirs_exist_ok=True), measured)
    return tmp_path / "grpo-reasoner"


@pytest.mark.parametrize(
    ("change", "reason", "expected"),
    [
        (lambda: append("mine.py"), "mine.py has changed", {"eval", "passk"}),
        (change_weights, "the model in", {"eval", "passk", "perplexity"}),
        (lambda: change_adapter(Path("grpo-reasoner")), "another adapter", {"eval", "passk", "perplexity"}),
    ],
)
def test_a_change_on_disk_makes_stale_what_depends_on_it(rlvr, new, change, reason, expected):
    change()
    report = rlvr("report", "--json").json
    assert kinds(report["stale"]) == expected
    assert reason in report["why_stale"]["eval"][0]


def test_every_view_is_marked_until_the_run_is_evaluated_again(rlvr, new):
    assert stale(rlvr) == set()
    change_weights()
    report, reason = rlvr("report", "--json"), "the model in"
    assert reason in words(report).partition("Base pass@1")[0]
    assert "Task, sampled" not in words(report)
    assert "Shown, but stale: eval" in rlvr("report").out
    assert reason in rlvr("samples").out
    assert reason in rlvr("samples", "--eval", new / "evals" / "eval", "--json").json["stale"][0]

    assert rlvr("eval", "--trust-run", "--run", new, "--model", "model").code == 0
    assert stale(rlvr) == {"eval", "passk", "perplexity"}
    assert rlvr("samples", "--json").json["stale"] == []


def test_a_newer_result_shows_a_change_that_no_file_does(rlvr, new):
    edit(new / "run.json", prompt=read_json(new / "run.json")["prompt"] | {"stops": ["never"]})
    assert stale(rlvr) == set()
    assert rlvr("eval", "--trust-run", "--limit", 1).code == 0
    report = rlvr("report", "--json").json
    assert report["evaluation"]["n"] == 1
    assert "the prompt has changed" in report["why_stale"]["eval"][0]
    assert kinds(report["stale"]) == {"eval", "passk"}


def test_a_changed_file_makes_stale_only_the_results_that_are_not_on_the_runs_own_problems(rlvr, new):
    Path("more.csv").write_text("question,answer\nKim has a blue hat,3\nKim has a red hat,1\n")
    other = rlvr("eval", "--trust-run", "--data", "more.csv", "--json").json["name"]
    change_golds()
    append("more.csv")
    assert rlvr("report", "--json").json["why_stale"] == {other: [f"{Path('more.csv').resolve()} has changed"]}


def test_other_options_make_nothing_stale(rlvr, new):
    write_rows(Path("other.jsonl"), [{"question": "Eli has a red car", "answer": 1}])
    for flags in (["--data", "other.jsonl"], ["--verifier", "number"], ["--pass-mark", 0.5], ["--instruction", "Go"]):
        assert rlvr("eval", "--trust-run", "--limit", 1, *flags).code == 0
    report = rlvr("report", "--json").json
    assert report["stale"] == []
    assert report["evaluation"]["name"] == "eval"


def test_a_change_that_is_undone_leaves_only_its_own_result_stale(rlvr, new):
    append("mine.py")
    name = rlvr("eval", "--trust-run", "--limit", 1, "--json").json["name"]
    Path("mine.py").write_text(VERIFIER)
    assert rlvr("report", "--json").json["stale"] == [name]


def test_of_a_folder_only_the_tested_file_counts(rlvr, new, colours):
    shutil.copytree(colours, "splits")
    name = rlvr("eval", "--trust-run", "--data", "splits", "--limit", 1, "--json").json["name"]
    append("splits/train.jsonl")
    assert stale(rlvr) == set()
    append("splits/test.jsonl")
    assert rlvr("report", "--json").json["stale"] == [name]


def test_an_edit_during_an_evaluation_is_not_taken_for_what_was_measured(rlvr, new, monkeypatch):
    summarise = evaluate_module.summarise

    def editing(*given):
        append("mine.py")
        change_weights()
        return summarise(*given)

    monkeypatch.setattr(evaluate_module, "summarise", editing)
    assert rlvr("eval", "--trust-run").code == 0
    assert len(rlvr("report", "--json").json["why_stale"]["eval"]) == 2


def test_reused_scores_hold_again(rlvr, new):
    shutil.rmtree(new / "evals")
    assert rlvr("perplexity", "--data", "text.txt", "--lines", 3).code == 0
    append("text.txt", "A line past the three that were scored.\n")
    assert stale(rlvr) == {"perplexity"}
    assert "Reusing the scores" in rlvr("perplexity", "--data", "text.txt", "--lines", 3).err
    assert stale(rlvr) == set()


def test_untouched_weights_are_not_read(rlvr, new, monkeypatch):
    shutil.rmtree(new / "evals")
    assert rlvr("eval", "--trust-run").code == 0
    monkeypatch.setattr(source, "file_digest", lambda path: pytest.fail(f"{path} was read"))
    assert stale(rlvr) == set()


def test_an_adapter_given_by_path_is_watched(rlvr, new):
    shutil.copytree(new / "lora", "mine/lora")
    name = rlvr("eval", "--trust-run", "--adapter", "mine/lora", "--limit", 1, "--json").json["name"]
    assert stale(rlvr) == set()
    change_adapter(Path("mine"))
    assert rlvr("report", "--json").json["stale"] == [name]


def test_an_edited_environment_makes_its_results_stale(rlvr, game, played, tmp_path):
    for path in played[0].parent.glob("*.*"):
        shutil.copy(path, tmp_path)
    relocate(tmp_path, played[0].parent)
    assert stale(rlvr) == set()
    append("game.py")
    assert stale(rlvr) == {"eval"}


def test_a_comparison_marks_the_stale_run(rlvr, new):
    change_adapter(copy(new, "b"))
    outcome = rlvr("report", "--compare", "b", "--json")
    assert [bool(run["stale"]) for run in outcome.json["comparison"]["runs"]] == [False, True]
    assert "b 15 evaluated Stale: it measured another adapter" in words(outcome)


def test_the_model_card_leaves_stale_results_out(rlvr, new):
    append("mine.py")
    done = rlvr("export", "--json")
    card = Path(done.json["output"], "README.md").read_text()
    assert "pass@1" not in card
    assert "Perplexity" in card
    assert "leaves out eval" in done.err


def test_other_verdicts_from_an_unchanged_file_are_noticed_once_and_remembered(rlvr, new):
    Path("lenient").touch()
    assert "now get another verdict" in rlvr("eval", "--trust-run").err
    assert "another verdict" not in rlvr("eval", "--trust-run").err
    assert stale(rlvr) == {"passk"}
    assert rlvr(*PASSK).code == 0
    assert stale(rlvr) == set()
