"""`rlvr run --seeds`, on the real trainer."""

import os
import shlex
import shutil
from pathlib import Path
from statistics import fmean

import pytest

import rlvr as library
from rlvr.cli import CHECKOUT
from rlvr.commands.run import run_with
from rlvr.files import read_json, read_rows
from rlvr.jobs.options import RunOptions
from rlvr.model.adapters import adapter_digest
from rlvr.training.stages.grpo import fit
from tests import tiny
from tests.conftest import ROOT
from tests.reporting.folders import FORMAT_1, relocate, words

RUN = Path("grpo-reasoner")
OTHERS = RUN / "other-seeds"


@pytest.fixture
def short(guesser, colours):
    task = {"model": guesser, "data": colours, "instruction": "", "shots": 0, "max_tokens": 12}
    return task | {"lr": 2e-2, "rank": 8, "steps": 2, "validate_every": 0, "prompts_per_step": 4}


def test_seeds_are_added_to_a_finished_run_and_the_base_is_decoded_once(rlvr, recipe, decoded):
    command = ["run", *recipe, "--steps", 2, "--validate-every", 0, "--prompts-per-step", 2, "--limit", 20, "--seed", 4]
    [one] = rlvr(*command, "--seeds", 1, "--json").json["seeds"]
    rlvr(*command, "--seeds", 2)
    trained = (OTHERS / "5/metrics.jsonl").read_text()
    decoded.clear()
    result = rlvr(*command, "--seeds", 3, "--json").json
    seeds, records = result["seeds"], [read_json(Path(each["run"], "run.json")) for each in result["seeds"]]
    assert sum(decoded) == result["n"]  # the new seed's own arm
    assert (OTHERS / "5/metrics.jsonl").read_text() == trained
    assert seeds[0] == one
    assert [record["settings"]["seed"] for record in records] == [4, 5, 6]
    assert len({each["adapter"] for each in seeds}) == 3
    assert all((record["data"], record["prompt"]) == (records[0]["data"], records[0]["prompt"]) for record in records)
    assert result["lift"] == pytest.approx(fmean(each["lift"] for each in seeds))
    assert rlvr("report", "--json").json["recipe"]["lift_ci"] == result["lift_ci"]
    assert rlvr("eval", "--run", OTHERS / "6", "--limit", 20, "--json").json["adapter"] == seeds[2]["adapter"]

    fewer = rlvr(*command, "--seeds", 2)
    assert "over seeds and" in fewer.out
    rlvr("run", "--run", OTHERS / "5", "--seeds", 2).fails_with("is one of the seeds of")
    assert rlvr(*command, "--overwrite").code == 0
    assert not OTHERS.exists()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_seed_that_stops_blocks_the_lift_and_a_dead_one_counts_as_none(rlvr, short, seed, monkeypatch):
    spoiled = []

    def verifier(completion, gold):
        return not any(spoiled) and f">{gold}<" in completion

    def fit_with_no_reward(plan, *rest):
        spoiled.append(plan.settings.seed == seed)
        try:
            return fit(plan, *rest)
        finally:
            spoiled.clear()

    monkeypatch.setattr("rlvr.training.stages.grpo.fit", fit_with_no_reward)
    flags = short | {"verifier": verifier, "seeds": 2, "steps": 8 if seed else 2, "prompts_per_step": 2}
    if seed:
        with pytest.raises(library.UserError, match=r"no seed may be left out. Seed 1: Training stopped"):
            library.run(**flags)
        assert "Seed 1: its training has not finished" in words(rlvr("report", "--json"))
    result = library.run(**flags, on_trouble="warn")
    assert [each.get("dead", False) for each in result["seeds"]] == [seed == 0, seed == 1]
    assert result["lift"] == pytest.approx(result["seeds"][1 - seed]["lift"] / 2)
    assert f"Seed {seed} has a dead adapter" in words(rlvr("report", "--json"))


def test_an_interrupted_overwrite_resumes_and_every_seed_has_the_same_start(rlvr, short, guesser):
    def train(**flags):
        if flags.get("seed") == 1:
            raise KeyboardInterrupt
        library.train(**flags)

    start = tiny.save_adapter(Path("start"), guesser)
    flags = short | {"adapter": start, "seeds": 2, "overwrite": True}
    del flags["rank"]
    with pytest.raises(KeyboardInterrupt):
        run_with(train, library.evaluate, RunOptions(**flags))
    assert "Seed 1: its training has not finished" in rlvr("report").out
    trained = (RUN / "metrics.jsonl").read_text()
    result = library.run(**flags)
    assert (RUN / "metrics.jsonl").read_text() == trained
    assert [each["base_adapter"] for each in result["seeds"]] == [adapter_digest(start)] * 2


def test_a_run_of_the_first_release_gives_its_prompt_to_the_next_seed(rlvr):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    relocate(Path.cwd(), "/tmp/format1")
    command = shlex.split(read_json(RUN / "run.json")["command"].replace("--limit", "--train-limit"))[2:]
    assert len(rlvr("run", *command, "--seeds", 2, "--json").json["seeds"]) == 2
    second = read_json(OTHERS / "1/run.json")
    assert second["prompt"]["format"] == "tags"  # which this release would not pay for, with no instruction
    assert second["settings"]["chat_turns"] == "last"


def test_seeds_go_through_a_checkouts_own_files(rlvr, script, recipe, monkeypatch):
    for name in ("model", "data", "rewards", "train", "eval"):
        shutil.copy(ROOT / f"{name}.py", ".")
    Path("train.py").write_text(Path("train.py").read_text().replace("Any] = {}", "Any] = {'seed': 7}"))

    def forked(words, stdout):  # in place of four new interpreters; the command has sent stdout to stderr
        outcome = script(*words)
        assert outcome.code == 0, outcome.err
        os.write(stdout, outcome.err.encode())

    monkeypatch.setattr("rlvr.commands.run.run_python", forked)
    monkeypatch.setenv(CHECKOUT, str(Path.cwd()))
    result = rlvr("run", *recipe, "--steps", 1, "--validate-every", 0, "--limit", 5, "--seeds", 2, "--json").json
    assert [each["seed"] for each in result["seeds"]] == [7, 8]
    assert len(read_rows(Path(result["seeds"][1]["samples"]))) == result["n"]
