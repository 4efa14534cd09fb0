"""`rlvr compare` on files of completions, and once on a run. tests/stacks/thorough has the other kinds of arm."""

import json
import shutil
from pathlib import Path

import pytest
from scipy.stats import binomtest

import rlvr as library
from rlvr.files import read_json, read_rows
from tests import tiny
from tests.reporting.folders import edit, words


def answers(right, n=40, **columns):
    """Rows whose completion is right for the problems in `right`."""
    return [
        {"question": f"What follows {at}?", "answer": at + 1, "completion": f"<answer>{at + (at in right)}</answer>"}
        | {name: value(at) for name, value in columns.items()}
        for at in range(n)
    ]


def without(rows, *columns):
    return [{name: value for name, value in row.items() if name not in columns} for row in rows]


WEAK, STRONG, LIKE_WEAK = answers(range(10)), answers(range(2, 30)), answers(range(1, 12))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"a": WEAK, "b": STRONG[::-1], "c": LIKE_WEAK}.items():
        tiny.write_rows(Path(f"{name}.jsonl"), rows)


def changes(*arms, **options):
    pair = library.compare(*arms, **options)["pairs"][0]
    return pair["n"], pair["fixed"], pair["broken"]


def test_every_pair_is_corrected_and_every_arm_has_an_interval(rlvr):
    result = rlvr("compare", "a.jsonl", "b.jsonl", "c.jsonl", "--json").json
    assert [(pair["a"][0], pair["b"][0], pair["lift"]) for pair in result["pairs"]] == [
        ("a", "b", 0.45),
        ("a", "c", 0.025),
        ("b", "c", -0.425),
    ]
    pair, alone = result["pairs"][0], library.compare(["a.jsonl", "b.jsonl"])["pairs"][0]
    assert alone["p_value"] == pair["p_uncorrected"] == pytest.approx(binomtest(20, 22).pvalue)
    assert pair["p_value"] == pytest.approx(3 * alone["p_value"])
    assert pair["lift_ci"][0] < alone["lift_ci"][0] < alone["lift_ci"][1] < pair["lift_ci"][1]
    assert result["arms"][0]["pass_at_1_ci"] == pytest.approx(binomtest(10, 40).proportion_ci(method="wilson"))
    assert [each["correct"] for each in read_rows(Path(result["samples"]))[0]["arms"].values()] == [True, False, False]


@pytest.mark.parametrize(
    ("arms", "bar", "code"),
    [("ab", 20, 0), ("ab", 30, 3), ("ba", 0, 3), ("abc", 0, 3), ("abc", -20, 0), ("ac", 0, 3)],
)
def test_fail_under_holds_every_later_arm_against_the_first(rlvr, arms, bar, code):
    done = rlvr("compare", *(f"{name}.jsonl" for name in arms), "--fail-under", bar)
    assert done.code == code
    assert done.out.splitlines()[-1].startswith("Failed" if code else "Passed")


def test_a_verifier_that_breaks_on_the_baseline_does_not_open_the_gate():
    def check(completion, gold):
        return int(completion[8:-9]) == int(gold)

    garbled = [row | {"completion": "?"} if at > 9 else row for at, row in enumerate(WEAK)]
    result = library.compare(garbled, STRONG, verifier=check, fail_under=0)
    assert result["pairs"][0]["lift_ci"][0] > 0
    assert result["passed"] is False
    assert not result["pairs"][0]["significant"]


def numbered(rows):
    return [row | {"id": f"p{row['answer']}"} for row in rows]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (WEAK, STRONG[::-1] + STRONG[:3], {}),
        (WEAK, without(STRONG[::-1], "answer"), {}),
        (WEAK, [row | {"answer": f"{row['answer']}.0"} for row in STRONG], {}),
        (without(numbered(WEAK), "question"), without(numbered(STRONG[::-1]), "question"), {}),
        (numbered(WEAK), [row | {"question": "Q: …"} for row in numbered(STRONG[::-1])], {"id_column": "id"}),
        (answers(range(10), n=50), STRONG, {"data": without(WEAK, "completion")}),
        ([row | {"question": "Next?"} for row in WEAK], [row | {"question": "Next?"} for row in STRONG[::-1]], {}),
        (
            WEAK,
            [{"prompt": row["question"], "text": row["completion"]} for row in STRONG],
            {"for_arm": {2: {"completion_column": "text"}}},
        ),
    ],
)
def test_rows_are_matched_by_the_problem(first, second, options):
    assert changes(first, second, **options) == (40, 20, 2)


def test_problems_that_only_a_verifier_tells_apart_are_matched_by_their_columns():
    def check(completion, after):
        return f">{after + 1}<" in completion

    first, second = (
        [{"question": "Next?", "after": row["answer"] - 1, "completion": row["completion"]} for row in rows]
        for rows in (WEAK, STRONG[::-1])
    )
    assert changes(first, second, verifier=check) == (40, 20, 2)
    with pytest.raises(library.UserError, match="could answer any of 40"):
        changes(first, without(second, "after"), verifier=check)


@pytest.mark.parametrize(
    ("arms", "options", "words"),
    [
        ((WEAK, STRONG[1:]), {}, "arm 2 has no completion for 1 .*What follows 0"),
        ((WEAK[1:], STRONG), {}, "arm 1 has no completion for 1 .*What follows 0"),
        ((WEAK[1:], STRONG), {"limit": 1000}, "arm 1 has no completion for 1 .*What follows 0"),
        ((WEAK, STRONG + WEAK[:1]), {}, "row 1 and .* row 41 are different completions"),
        ((WEAK, [row | {"answer": 0} for row in STRONG]), {}, "has the gold answer '1'"),
        ((WEAK, [row | {"question": "Why?"} for row in STRONG]), {}, "No row of arm 2"),
        ((without(WEAK, "question"), without(STRONG, "question")), {}, "nothing shows which problem"),
        (
            (answers((), id=int), without(answers((), id=lambda at: 39 - at), "answer")),
            {"id_column": "id"},
            "but the question of",
        ),
        (("a.jsonl",), {}, "two arms or more"),
        ((WEAK, "typo.jsonl"), {}, "no such file"),
        ((WEAK, "."), {}, "has no run.json"),
        ((WEAK, STRONG), {"for_arm": "3.name=x"}, "names no arm"),
        ((WEAK, STRONG), {"for_arm": "2.verifier=text"}, "cannot set verifier"),
        ((WEAK, STRONG), {"for_arm": "shots=1"}, "the arm's number"),
    ],
)
def test_what_cannot_be_paired_is_refused(arms, options, words):
    with pytest.raises(library.UserError, match=words):
        library.compare(*arms, **options)


@pytest.mark.parametrize("reason", ["length", "MAX_TOKENS"])
def test_a_finish_reason_marks_a_completion_as_cut_off(reason):
    cut = answers(range(40), finish_reason=lambda at: reason if at < 10 else "stop")
    assert [arm["cut_off"] for arm in library.compare(WEAK, cut)["arms"]] == [None, 0.25]


def test_only_shared_leaves_out_what_any_file_lacks_and_says_so():
    result = library.compare(WEAK[1:], STRONG[:-2], only_shared=True)
    assert (result["n"], result["left_out"]) == (37, 3)
    assert any("3 problem(s) that a file lacks" in each for each in result["cautions"])


def test_grade_counts_the_completions_of_one_question_as_related():
    once, repeated = library.grade(data=WEAK), library.grade(data=WEAK * 4)
    assert once["accuracy_ci"] == pytest.approx(binomtest(10, 40).proportion_ci(method="wilson"))
    assert repeated["accuracy_ci"] == pytest.approx(once["accuracy_ci"])
    assert library.grade(data=without(WEAK, "question"))["accuracy_ci"] == once["accuracy_ci"]


def test_a_run_against_its_model_is_its_evaluation_and_decodes_nothing_twice(rlvr, run, guesser, decoded):
    evaluation = rlvr("eval", "--limit", 12, "--json").json
    for baseline in (f"{run}:base", guesser, guesser):
        result = rlvr("compare", baseline, run, "--limit", 12, "--json").json
        assert result["pairs"][0]["lift_ci"] == evaluation["lift_ci"]
        assert result["arms"][0]["pass_at_1_ci"] == evaluation["base"]["pass_at_1_ci"]
        assert "different" not in json.dumps(result["cautions"])
    assert decoded == [12, 12, 12]


def test_report_and_compare_give_one_pair_of_runs_the_same_figures(rlvr, run):
    for name, alpha in ("weaker", 0.3), ("weakest", 0.1):
        config = shutil.copytree(run, name) + "/lora/adapter_config.json"
        edit(Path(config), lora_alpha=alpha * read_json(Path(config))["lora_alpha"])
    runs = run.name, "weaker", "weakest"
    for name in runs:
        assert rlvr("eval", "--run", name, "--limit", 24).code == 0
    compared = rlvr("compare", *runs, "--limit", 24, "--json").json
    reported = rlvr("report", "--compare", *runs[1:], "--json").json["comparison"]
    assert [each["against_first"] for each in reported["runs"]] == [None, *compared["pairs"][:2]]
    assert any(pair["p_value"] > pair["p_uncorrected"] for pair in compared["pairs"][:2])
    assert reported["correction"] == "bonferroni"
    assert "corrected for 3 comparisons" in words(rlvr("report", "--compare", *runs[1:], "--json"))
