"""In real Chromium: the page of seeds that learnt to call a tool."""

# ruff: noqa: F401, F811 (fixtures)

import rlvr as library
from rlvr.reporting.metrics import interval
from tests.reporting.test_browser import browser, visit
from tests.test_turns import ROWS, caller, secret


def test_it_shows_seeds_tool_calls_rollouts_and_a_second_run(visit, caller):
    settings = {"instruction": "", "max_tokens": 16, "steps": 10, "lr": 3e-3, "temperature": 1, "validate_every": 0}
    result = library.run(model=caller, data=ROWS, tools=[secret], seeds=2, **settings)
    page = visit("--run", "grpo-reasoner", "--compare", result["seeds"][1]["run"])
    assert interval(result["lift_ci"]) in page.text_content("#opening")
    assert page.locator("#opening code").all_text_contents() == ["rlvr audit"]
    assert page.locator("#opening").bounding_box()["y"] < page.locator(".hero").bounding_box()["y"]
    assert page.locator("#seeds tbody th").all_text_contents() == ["seed 0", "seed 1", "the recipe"]
    for section in ("#rollouts", "#list"):
        called = page.locator(f"{section} .arm", has_text='"name": "secret"').filter(has_text="right").first
        assert called.locator(".turn i").all_text_contents() == ["assistant", "tool", "assistant"]
    assert page.locator("#list article").first.locator(".arm").count() == 3
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
