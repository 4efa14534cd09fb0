"""The page in real Chromium, opened from its file."""

import json
import os
import shutil
from pathlib import Path

import pytest

from rlvr.files import read_json, read_rows, write_rows
from tests import tiny
from tests.reporting.folders import HOSTILE, SPELLED_OUT, copy, edit, edit_settings, hostile_row, replace_rows, rows


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="the dev extra installs playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def visit(browser, rlvr):
    """Writes the report and opens it. The test fails if the page logs an error or asks for anything else."""
    context = browser.new_context(offline=True)
    page, errors, requests = context.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def call(*flags):
        page.goto(Path(rlvr("report", *flags, "--json").json["report"]).as_uri())
        return page

    call.errors = errors
    yield call
    context.close()
    assert errors == []
    assert len(requests) == 1


def questions(page):
    return page.locator(".question").all_text_contents()


def test_filters_search_and_pages_work_together(visit, folder):
    replace_rows(folder, rows("fbw" * 12 + "c"))
    page = visit()
    assert page.text_content("#status") == "1–10 of 37"
    assert page.is_disabled("#previous")
    page.click("button[value=broken]")
    page.click("#next")
    assert questions(page) == ["What follows 31?", "What follows 34?"]
    assert page.is_disabled("#next")
    page.fill("#search", "FOLLOWS 2")
    assert questions(page) == ["What follows 22?", "What follows 25?", "What follows 28?"]
    page.fill("#search", "ponder")
    assert page.text_content("#status") == "No problem matches."
    page.click("button[value=cut_off]")
    assert questions(page) == ["What follows 36?"]


def test_the_mark_lands_on_the_answer_after_astral_characters(visit, folder):
    [row] = rows("c")
    tuned, prefix = row["tuned"], "🍎🍎 3 and \x1b 𝟘, so "
    tuned |= {"completion": prefix + tuned["completion"], "span": [len(prefix) + at for at in tuned["span"]]}
    replace_rows(folder, [row])
    page = visit()
    assert page.locator("mark").all_text_contents() == [tuned["answer"]]
    assert page.eval_on_selector("mark", "mark => mark.previousSibling.data").endswith("<answer>")


def test_text_stays_text_wherever_it_comes_from(visit, folder):
    row, name = hostile_row(), '"><img src=x><!--'
    replace_rows(folder, [row])
    run = copy(folder, name)
    edit_settings(run, instruction=HOSTILE, model=HOSTILE)
    [audit] = run.glob("evals/audit*/results.json")
    edit(audit, summary=HOSTILE, checks=[check | {"sentence": HOSTILE} for check in read_json(audit)["checks"]])
    page = visit("--run", name, "--compare", folder)
    for place in ("header", ".checks", ".words", ".question", ".arm pre", ".arm + .arm p", ".facts"):
        assert SPELLED_OUT in page.locator(place).first.text_content(), place
    assert page.text_content("h1") == name
    assert row["tuned"]["completion"] in page.text_content("#list")
    assert page.evaluate("window.hit") is None
    assert page.evaluate("document.images.length") == 0
    assert page.evaluate("document.scripts.length") == 2


def test_transcripts_show_as_text_and_are_searched(visit, game):
    for path in (game / "evals" / "eval" / "samples.jsonl", game / "rollouts" / "step-000002.jsonl"):
        path.write_text(path.read_text().replace('"Once more?"', json.dumps(HOSTILE)))
    page = visit()
    for section in ("#rollouts details[open]", "#list"):
        spoken = page.locator(f"{section} .arm", has_text="window.hit").first
        assert spoken.locator(".turn i").all_text_contents() == ["assistant", "user", "assistant"]
        assert SPELLED_OUT in spoken.text_content()
        assert page.locator(f"{section} .history").first.text_content() == "systemPlay fair."
    assert page.locator(".gold").count() == 0
    assert page.evaluate("document.images.length") == 0
    page.fill("#search", "window.hit")
    assert page.locator("#list article").count() > 0


def test_the_policy_stops_a_script_that_is_not_ours(visit, folder):
    page = visit()
    with page.expect_console_message():
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'hit=1'}))")
    assert page.evaluate("window.hit") is None
    assert "Content Security Policy" in visit.errors.pop()


def test_a_comparison_shows_each_run_beside_the_base(visit, folder):
    replace_rows(copy(folder, "a"), rows("ffw"))
    replace_rows(copy(folder, "b"), rows("fw"))
    page = visit("--run", "a", "--compare", "b")
    page.click("button[value=disagree]")
    assert questions(page) == ["What follows 1?"]
    assert page.locator(".arm b:first-child").all_text_contents() == ["base", "tuned: a", "tuned: b"]


def test_rows_that_share_an_id_are_set_beside_their_own_counterparts(visit, folder):
    for name, outcomes in ("a", "ffw"), ("b", "fww"):
        replace_rows(copy(folder, name), [{**row, "id": "shared"} for row in rows(outcomes)])
        edit(Path(name, "evals/eval/results.json"), repeats=0)  # without this, format 1 takes them for repeats
    page = visit("--run", "a", "--compare", "b")
    page.click("button[value=disagree]")
    assert questions(page) == ["What follows 1?"]


def test_it_fits_a_phone(visit, folder):
    long, *others = rows("ffb")
    long["question"], long["base"]["completion"] = "x" * 500, "y" * 500
    replace_rows(folder, [long, *others])
    page = visit()
    for width, beside in ((1280, True), (360, False)):
        page.set_viewport_size({"width": width, "height": 800})
        base, tuned = (page.locator(".arm").nth(index).bounding_box() for index in (0, 1))
        assert (base["y"] == tuned["y"]) == beside
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_it_follows_the_colour_scheme(visit, folder):
    page = visit()
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_a_curve_passes_over_a_step_with_no_value(visit, folder):
    steps = read_rows(folder / "metrics.jsonl")[1:5]
    shutil.rmtree(folder / "checkpoints")  # or their copy of the metrics would stand in
    rewards = 0.25, None, 0.5, 1.0
    write_rows(folder / "metrics.jsonl", [step | {"reward": value} for step, value in zip(steps, rewards, strict=True)])
    assert visit().locator("#training polyline").first.get_attribute("points") == "25.0,75.00 75.0,50.00 100.0,0.00"


def test_ten_times_gsm8k_keeps_the_document_small_and_every_problem_in_reach(visit, folder):
    replace_rows(folder, rows("fbrwc" * 2638))
    page = visit()
    assert page.locator("*").count() < 1500
    page.fill("#page", "99999")
    page.press("#page", "Enter")
    assert page.text_content("#status") == "13,181–13,190 of 13,190"
    page.fill("#search", "follows 7777?")
    assert questions(page) == ["What follows 7777?"]


def test_the_problems_filter_by_the_column_of_the_evaluation(visit, rlvr, run):
    data = [row | {"colour": f"<b>{row['question'].split()[3]}"} for row in tiny.colour_problems()[:12]]
    rlvr("eval", "--data", tiny.write_rows(Path("test.jsonl"), data), "--by", "colour")
    page = visit()
    assert page.locator("#by tbody tr").count() == 3
    page.select_option("#value", "<b>red")
    shown = page.locator("#list .question").all_text_contents()
    assert shown == [row["question"] for row in data if "red" in row["colour"]]
