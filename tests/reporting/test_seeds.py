"""Pooling saved seeds, and the page's opening sentences. `stacks/thorough` trains real seeds."""

import math
import shutil

import pytest
from scipy.stats import t

from rlvr.evaluation.seeds import pooled
from tests.reporting.folders import change_adapter, edit, edit_settings, rows, words


def margin(estimate):
    return estimate.ci[1] - estimate.value


def test_the_margin_adds_students_over_seeds_to_that_over_problems():
    apart = pooled([rows("f" * fixed + "w" * (200 - fixed)) for fixed in (20, 60, 100)])
    turns = pooled([rows("f" * 20 + third * 40 + other * 40 + "w" * 100) for third, other in ("fw", "fw", "wf")])
    assert apart.value == turns.value == pytest.approx(0.3)
    assert margin(apart) == pytest.approx(math.hypot(margin(turns), t.ppf(0.975, 2) * 0.2 / math.sqrt(3)))
    assert turns.significant
    assert not apart.significant


def test_more_seeds_do_not_stand_in_for_more_problems():
    assert not pooled([rows("fwww")] * 50).significant


def test_clusters_and_the_verifiers_errors_count_as_for_one_seed():
    plain = rows("f" * 20 + "w" * 20)
    assert pooled([plain] * 2).significant
    clustered = pooled([[row | {"cluster": str(at // 10)} for at, row in enumerate(plain)]] * 2)
    assert clustered.clusters == 4
    assert not clustered.significant
    assert pooled([[row | {"base": row["base"] | {"error": "boom"}} for row in plain]] * 2).rests_on_errors


@pytest.fixture
def third(folder, tmp_path):
    """The last of three seeds, which are copies of the run."""
    original = shutil.copytree(folder, tmp_path / "original")
    for seed in (1, 2):
        edit_settings(shutil.copytree(original, folder / "other-seeds" / str(seed)), seed=seed)
    return folder / "other-seeds" / "2"


def test_the_page_of_any_seed_gives_the_recipes_lift(rlvr, third):
    text = words(rlvr("report", "--run", third, "--json"))
    assert "Over 3 training seeds, the recipe's lift is" in text.replace("&#39;", "'")
    assert "other-seeds/2" in text


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda run: shutil.rmtree(run.with_name("1")), "Seed 1: its training has not finished"),
        (lambda run: shutil.rmtree(run / "evals"), "Seed 2: it has no such evaluation"),
        (lambda run: edit_settings(run, lr=1.0), "--lr was 0.008, now 1.0"),
        (lambda run: edit_settings(run, seed=1), "was trained with --seed 1"),
        (lambda run: edit(run / "evals/eval/results.json", clusters=3), "not evaluated as the first was"),
        (change_adapter, "Seed 2: its evaluation is stale"),
    ],
)
def test_no_seed_is_left_out_or_pooled_with_another_recipe(rlvr, third, spoil, why):
    spoil(third)
    result = rlvr("report", "--json").json
    assert result["recipe"] is None
    assert why in result["unpooled"]


def full_audit(folder):
    [path] = folder.glob("evals/audit*/results.json")
    edit(path, options={}, command="rlvr audit", summary="All hold.")
    return path


def test_the_opening_quotes_every_audit_of_the_lift(rlvr, folder):
    path = full_audit(folder)
    quick = shutil.copytree(path.parent, path.parent.with_name("audit-quick")) / "results.json"
    edit(quick, options={"limit": 4}, command="rlvr audit --limit 4", summary="One fails.")
    opening = words(rlvr("report", "--json")).partition("Base pass@1")[0]
    assert "about this adapter, not about the recipe" in opening
    assert "The audit rlvr audit found: All hold." in opening
    assert "The audit rlvr audit --limit 4 found: One fails." in opening
    assert "which looked for no memorised questions" in opening


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: shutil.rmtree(path.parent),
        lambda path: edit(path, options={"max_tokens": 99}),
        lambda path: edit(path, adapter="another"),
    ],
)
def test_an_audit_that_is_missing_of_another_lift_or_stale_is_not_quoted(rlvr, folder, spoil):
    spoil(full_audit(folder))
    text = words(rlvr("report", "--json"))
    assert "found: All hold." not in text
    assert "No current audit has tried to explain this lift away." in text


def test_a_stale_lift_has_survived_nothing(rlvr, folder):
    change_adapter(folder)
    text = words(rlvr("report", "--json"))
    assert "found:" not in text
    assert "The lift and the problems on this page are stale" in text
