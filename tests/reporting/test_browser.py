"""The page in real Chromium, opened from its file."""

import os
import shutil
from pathlib import Path

import pytest

from tests.reporting.folders import (
    CHECKS,
    HISTORY,
    HOSTILE,
    SPELLED_OUT,
    row,
    rows,
    save,
    save_measures,
    save_run,
)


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
    assert not errors and len(requests) == 1


def questions(page):
    return page.locator(".question").all_text_contents()


def test_filters_search_and_pages_work_together(visit, tmp_path):
    save_run(tmp_path / "grpo-reasoner", rows("fbw" * 12 + "c"))
    page = visit()
    assert page.text_content("#status") == "1–10 of 37" and page.is_disabled("#previous")
    page.click("button[value=broken]")
    page.click("#next")
    assert questions(page) == ["What follows 31?", "What follows 34?"] and page.is_disabled("#next")
    page.fill("#search", "FOLLOWS 2")
    assert questions(page) == ["What follows 22?", "What follows 25?", "What follows 28?"]
    page.fill("#search", "ponder")
    assert page.text_content("#status") == "No problem matches."
    page.click("button[value=cut_off]")
    assert questions(page) == ["What follows 36?"]


def test_the_mark_lands_on_the_answer_after_astral_characters(visit, tmp_path):
    text = "🍎🍎 42 and \x1b 𝟘, so <answer>42</answer>"
    save_run(tmp_path / "grpo-reasoner", [row("Apples?", "42", "No idea", text)])
    page = visit()
    assert page.locator("mark").all_text_contents() == ["42"]
    assert page.eval_on_selector("mark", "mark => mark.previousSibling.data").endswith("so <answer>")


def test_text_stays_text_wherever_it_comes_from(visit, tmp_path):
    sample = row(HOSTILE, "1", HOSTILE, "<answer>1</answer>")
    sample["tuned"]["error"] = HOSTILE
    name = '"><img src=x><!--'
    run = save_run(tmp_path / name, [sample], HISTORY, instruction=HOSTILE, model=HOSTILE)
    save(run.evals, "audit", {"summary": HOSTILE, "checks": [CHECKS[0] | {"sentence": HOSTILE}]})
    save_run(tmp_path / "other", [sample])
    page = visit("--run", name, "--compare", "other")
    for place in ("header", ".checks", ".words", ".question", ".arm pre", ".arm + .arm p", ".facts"):
        assert SPELLED_OUT in page.locator(place).first.text_content(), place
    assert page.text_content("h1") == name and "<answer>1</answer>" in page.text_content("#list")
    assert page.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_the_policy_stops_a_script_that_is_not_ours(visit, tmp_path):
    save_run(tmp_path / "grpo-reasoner", rows("f"))
    page = visit()
    with page.expect_console_message():
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'hit=1'}))")
    assert page.evaluate("window.hit") is None and "Content Security Policy" in visit.errors.pop()


def test_a_comparison_shows_each_run_beside_the_base(visit, tmp_path):
    save_run(tmp_path / "a", rows("ffw"))
    save_run(tmp_path / "b", rows("fw"))
    page = visit("--run", "a", "--compare", "b")
    page.click("button[value=disagree]")
    assert questions(page) == ["What follows 1?"]
    assert page.locator(".arm b:first-child").all_text_contents() == ["base", "tuned: a", "tuned: b"]


def test_it_fits_a_phone_and_follows_the_colour_scheme(visit, tmp_path):
    run = save_run(tmp_path / "grpo-reasoner", [row("x" * 500, "1", "y" * 500, "1"), *rows("fb")], HISTORY)
    save_measures(run.evals)
    page = visit()
    for width, beside in ((1280, True), (360, False)):
        page.set_viewport_size({"width": width, "height": 800})
        base, tuned = (page.locator(".arm").nth(index).bounding_box() for index in (0, 1))
        assert (base["y"] == tuned["y"]) == beside
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#training polyline").first.get_attribute("points") == "25.0,75.00 75.0,50.00 100.0,0.00"
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_ten_times_gsm8k_keeps_the_document_small_and_every_problem_in_reach(visit, tmp_path):
    save_run(tmp_path / "grpo-reasoner", rows("fbrwc" * 2638))
    page = visit()
    assert page.locator("*").count() < 1500
    page.fill("#page", "99999")
    page.press("#page", "Enter")
    assert page.text_content("#status") == "13,181–13,190 of 13,190"
    page.fill("#search", "follows 7777?")
    assert questions(page) == ["What follows 7777?"]
