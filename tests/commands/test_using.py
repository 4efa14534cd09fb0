"""Using a finished run: `ask`, `predict`, `eval --by`, `--step` and `runs`."""

import csv
import datetime
import io
import json
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import rlvr as library
from rlvr.commands.predict import open_answerer
from rlvr.evaluation.stats import from_counts
from rlvr.files import read_rows
from rlvr.jobs.options import AskOptions
from rlvr.jobs.resolve import resolve
from rlvr.model.adapters import adapter_digest
from rlvr.model.transformers import engine
from rlvr.runs.folder import Run
from rlvr.training import checkpoints
from rlvr.types import Problem, Rollout
from tests import tiny

QUESTIONS = ["Ava has a blue hat", "Ben has a red cup", "Ava has a blue hat", "Jo has a green box"]
ANSWERS = ["3", "1", "3", "2"]


def write_csv(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return name


def read_csv(name):
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_ask_gives_the_completions_of_the_evaluation(rlvr, run):
    row = read_rows(Path(rlvr("eval", "--limit", 1, "--json").json["samples"]))[0]
    asked = rlvr("ask", row["question"], "--json").json
    for arm in "base", "tuned":
        assert asked[arm] == {"completion": row[arm]["completion"], "answer": row[arm]["answer"], "cut_off": False}
    assert library.ask(question=row["question"]) == asked
    assert f"tuned: answer {row['gold']}" in rlvr("ask", *row["question"].split()).out


def test_ask_keeps_asking_on_weights_that_load_once(rlvr, run, monkeypatch):
    loads, load = [], engine.load_network
    library.model.close_engine()
    monkeypatch.setattr(engine, "load_network", lambda model: loads.append(model) or load(model))
    monkeypatch.setattr("sys.stdin", io.StringIO("\n\n".join(QUESTIONS)))
    lines = rlvr("ask", "--json").out.splitlines()
    assert [json.loads(line)["tuned"]["answer"] for line in lines] == ANSWERS
    assert len(loads) == 1


def test_a_model_alone_is_asked_without_the_demos_examples(rlvr, guesser):
    asked = rlvr("ask", QUESTIONS[0], "--model", guesser, "--instruction", "", "--json").json
    assert asked.keys() == {"question", "base"}
    assert asked["base"]["answer"] in "123"


def test_predict_keeps_each_cell_and_the_order_and_writes_no_formula(rlvr, run):
    cells = [["007", "1.10"], ["-5", "=1+1"], ["é", "@x"], ["", "a,\nb"]]
    write_csv(
        "new.csv", [["id", "=note", "question"], *([*row, text] for row, text in zip(cells, QUESTIONS, strict=True))]
    )
    assert rlvr("predict", "--data", "new.csv", "--output", "out.csv", "--json").json["n"] == 4
    header, *rows = read_csv("out.csv")
    assert header == ["id", "'=note", "question", "completion", "answer", "cut_off"]
    assert [row[:2] for row in rows] == [["007", "1.10"], ["-5", "'=1+1"], ["é", "'@x"], ["", "a,\nb"]]
    assert [row[4:] for row in rows] == [[answer, "false"] for answer in ANSWERS]

    rlvr("predict", "--data", "new.csv", "--output", "out.jsonl")
    assert [[row["id"], row["=note"]] for row in read_rows(Path("out.jsonl"))] == cells
    assert not list(Path().glob(".*partial"))


def test_predict_keeps_the_types_of_a_parquet_file(rlvr, run):
    given = {"question": QUESTIONS[:2], "day": [datetime.date(2020, 1, 2), None], "raw": [b"\xff", b"a"]}
    pyarrow.parquet.write_table(pyarrow.table(given), "new.parquet")
    rlvr("predict", "--data", "new.parquet", "--output", "out.parquet")
    written = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert {name: written[name] for name in given} == given
    assert written["answer"] == ANSWERS[:2]


def test_predict_replaces_no_column_and_returns_the_rows_to_a_program(rlvr, run):
    rows = library.predict(data=[{"question": text, "answer": "mine"} for text in QUESTIONS])["rows"]
    assert [(row["answer"], row["predicted_answer"]) for row in rows] == [("mine", each) for each in ANSWERS]


def test_predict_keeps_a_row_that_to_problem_leaves_out(rlvr, run):
    rows = [{"text": text} for text in QUESTIONS]
    found = library.predict(data=rows, to_problem=lambda row: None if "red" in row["text"] else row["text"])["rows"]
    assert [row["answer"] for row in found] == ["3", None, "3", "2"]


def test_predict_finds_the_question_in_the_column_of_training(rlvr, run):
    record = Run(run).read()
    Run(run).write({**record, "settings": record["settings"] | {"question_column": "said"}})
    rows = library.predict(data=[{"input": "ignored", "said": text} for text in QUESTIONS])["rows"]
    assert [row["answer"] for row in rows] == ANSWERS


def test_predict_answers_every_split_of_a_file(rlvr, run):
    rows = [{"question": text} for text in QUESTIONS]
    Path("new.json").write_text(json.dumps({"train": rows[:3], "test": rows[3:]}))
    assert [row["answer"] for row in library.predict(data="new.json")["rows"]] == ANSWERS
    assert not (run / "completions.jsonl").exists()


def test_answers_are_read_with_the_decimal_mark_of_training(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    read = open_answerer(resolve(AskOptions(decimal="comma"))).answer_in
    assert [read(Rollout(Problem("?"), f"<answer>{text}</answer>")) for text in ("1,5", "1.250")] == ["1.5", "1250"]


def test_a_file_that_only_the_record_names_is_never_executed(rlvr, run):
    Path("trap.py").write_text("open('ran', 'w')\ndef check(completion): return True\n")
    Run(run).write({**Run(run).read(), "verifier": {"name": f"{Path('trap.py').resolve()}:check", "digest": "0"}})
    assert rlvr("ask", QUESTIONS[0], "--json").json["tuned"]["answer"] == ANSWERS[0]
    assert not Path("ran").exists()


def test_predict_resumes(rlvr, run, monkeypatch, decoded):
    flags = "predict", "--data", write_csv("new.csv", [["question"], *zip(QUESTIONS)]), "--output", "out.jsonl"
    generate = engine.TransformersEngine.generate

    def interrupted(self, requests, decoding):
        yield next(generate(self, requests, decoding))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(engine.TransformersEngine, "generate", interrupted)
        assert rlvr(*flags).code == 130
    assert not Path("out.jsonl").exists()
    rlvr(*flags)
    assert decoded == [3, 2]
    assert [row["answer"] for row in read_rows(Path("out.jsonl"))] == ANSWERS


def test_predict_refuses_a_bad_output_before_it_decodes(rlvr, run, decoded):
    data = tiny.write_rows(Path("new.jsonl"), [{"question": "a", "id": 1}, {"question": "b", "id": "x"}])
    Path("mine.csv").write_text("mine")
    rlvr("predict", "--data", data, "--output", "mine.csv").fails_with("exists", "--overwrite")
    rlvr("predict", "--data", data, "--output", data, "--overwrite").fails_with("also the --data")
    rlvr("predict", "--data", data, "--output", "out.xlsx").fails_with(".jsonl, .csv, .parquet")
    rlvr("predict", "--data", data, "--output", "out.parquet").fails_with('the column "id"')
    rlvr("predict").fails_with("--data")
    assert decoded == []


@pytest.fixture
def by_colour(rlvr, run):
    rows = [row | {"Colour": row["question"].split()[3]} for row in tiny.colour_problems()[:60]]
    return tiny.write_rows(Path("test.jsonl"), rows)


def test_eval_by_a_column_gives_corrected_intervals_worst_first(rlvr, by_colour):
    result = rlvr("eval", "--data", by_colour, "--by", "colour", "--json").json
    groups = result["by"]
    assert groups.keys() == tiny.COLOURS.keys()
    assert sum(each["n"] * each["lift"] for each in groups.values()) == pytest.approx(result["n"] * result["lift"])
    lifts = [each["lift"] for each in groups.values()]
    assert lifts == sorted(lifts)
    assert lifts[0] < lifts[-1]
    for each in groups.values():
        assert each["lift_ci"] == list(from_counts(each["n"], each["fixed"], each["broken"], family=3).ci)
    assert rlvr("eval", "--data", by_colour, "--json").json["name"] == result["name"]


def test_samples_filter_by_a_column(rlvr, by_colour):
    assert "colour (problems)" in rlvr("eval", "--data", by_colour, "--by", "colour").out
    rows = rlvr("samples", "--where", "colour=red", "--show", 99, "--json").json["rows"]
    assert [row["row"] for row in rows] == [row for row in read_rows(by_colour) if row["Colour"] == "red"]
    rlvr("samples", "--where", "colour=pink").fails_with("No problem has", "red")


def test_a_missing_column_is_refused_before_decoding(rlvr, by_colour, decoded):
    rlvr("eval", "--data", by_colour, "--by", "size").fails_with('no column "size"', '"Colour"')
    assert decoded == []


def test_step_uses_an_adapter_whose_checkpoint_is_gone(rlvr, run):
    folder = Run(run)
    step = next(step for step in folder.adapters_by_step() if not checkpoints.folder(folder, step).exists())
    result = rlvr("eval", "--limit", 4, "--step", step, "--json").json
    assert "not evaluated" in rlvr("runs").out
    headline = rlvr("eval", "--limit", 4, "--json").json
    assert result["adapter"] == adapter_digest(folder.snapshot(step)) != headline["adapter"]
    assert rlvr("report", "--json").json["evaluation"]["name"] == headline["name"]
    assert rlvr("eval", "--limit", 4, "--step", 50, "--json").json["name"] == headline["name"]
    rlvr("ask", "Hi", "--step", 7).fails_with("no adapter of step 7", "6, 12, 18")


def test_the_export_of_a_step_holds_that_step(rlvr, run):
    output = Path(rlvr("export", "--to", "adapter", "--step", 6, "--json").json["output"])
    assert adapter_digest(output) == adapter_digest(Run(run).snapshot(6))
    assert "GRPO for 6 steps" in (output / "README.md").read_text()


def test_snapshots_beyond_the_bound_are_those_that_validated_worst(rlvr, recipe, run, monkeypatch):
    size = (run / "lora" / "adapter_model.safetensors").stat().st_size
    monkeypatch.setattr(checkpoints, "SNAPSHOT_BYTES", int(2.5 * size))
    rlvr("train", *recipe, "--steps", 4, "--validate-every", 1, "--prompts-per-step", 4, "--run", "short")
    short = Run(Path("short"))
    best = sorted((row["validation"], row["step"]) for row in short.history()[1:])[-2:]
    assert set(short.snapshots.iterdir()) == {short.snapshot(step) for _, step in best}
    short.clear()
    assert not short.snapshots.exists()


def test_a_users_copy_of_a_checkpoint_is_no_step_of_the_run(run):
    steps = Run(run).adapters_by_step()
    shutil.copytree(run / "checkpoints/checkpoint-50", run / "checkpoints/checkpoint-4-backup")
    assert Run(run).adapters_by_step() == steps
    shutil.rmtree(run / "lora")
    assert Run(run).adapter == run / "checkpoints/checkpoint-50"


def test_runs_lists_finished_unfinished_and_damaged_runs(rlvr, run):
    lift = rlvr("eval", "--json").json["lift"]
    stopped = Run(Path(shutil.copytree(run, "more/stopped", ignore=shutil.ignore_patterns("evals", "lora"))))
    stopped.write({**stopped.read(), "finished": None})
    newer = Path(shutil.copytree(run, "more/newer"))
    (newer / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"format": 99}))
    tiny.write_rows(Path("another-tool/run.json"), [{"name": "x"}])

    listed = {each["run"]: each for each in rlvr("runs", "--json").json["runs"]}
    states = {name: each["state"] for name, each in listed.items()}
    assert states == {"grpo-reasoner": "finished", "more/newer": "unreadable", "more/stopped": "unfinished"}
    assert listed["grpo-reasoner"]["evaluation"]["lift"] == lift
    assert listed["grpo-reasoner"]["kept_steps"] == [6, 12, 18, 24, 30, 36, 42, 48, 50]
    assert listed["grpo-reasoner"]["adapter_step"] == 50
    assert listed["more/stopped"]["adapter_step"] is None
    shown = rlvr("runs", "more").out
    assert "not evaluated" in shown
    assert "grpo-reasoner" not in shown
