"""The audit within a time, on a clock by which every completion takes a second; and with no hub."""

import pytest

from rlvr.data.readers import hub
from rlvr.model.transformers.engine import TransformersEngine


@pytest.fixture
def clock(monkeypatch):
    ticks, generate = [], TransformersEngine.generate

    def slow(self, requests, decoding):
        for index, sample in generate(self, requests, decoding):
            ticks.append((requests[index], decoding))
            yield index, sample

    monkeypatch.setattr(TransformersEngine, "generate", slow)
    monkeypatch.setattr("rlvr.evaluation.arms.monotonic", lambda: len(ticks))
    return ticks


def test_what_does_not_fit_is_not_run_and_more_time_resumes(rlvr, run, clock):
    def audit(minutes):
        checks = rlvr("audit", "--limit", 4, "--budget", minutes, "--json").json["checks"]
        return {check["name"]: check for check in checks}

    short = audit(0.25)
    assert len(clock) <= 2 * 4 + 15
    assert "not run" not in (short["noise"]["status"], short["leakage"]["status"])
    for name in "baseline", "memorised", "sharpening":
        assert short[name]["status"] == "not run"
        assert "did not fit --budget 0.25" in short[name]["sentence"]
    longer = audit(1)
    assert "not run" not in [longer[name]["status"] for name in ("baseline", "memorised", "sharpening")]
    assert len(set(clock)) == len(clock)


def test_data_on_a_hub_that_is_out_of_reach_costs_only_its_checks(rlvr, run, monkeypatch, tmp_path):
    monkeypatch.setattr("rlvr.commands.audit.other_data.TEXT", "wikitext2")
    monkeypatch.setattr("rlvr.commands.audit.other_data.CHOICES", "mmlu")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    hub._load.cache_clear()
    checks = {check["name"]: check for check in rlvr("audit", "--limit", 2, "--budget", 1e-6, "--json").json["checks"]}
    for name, flag in {"perplexity": "--text", "choice": "--choices"}.items():
        assert checks[name]["status"] == "not run"
        assert "HF_HUB_OFFLINE is set" in checks[name]["sentence"]
        assert flag in checks[name]["sentence"]


def test_a_budget_must_be_some_time(rlvr, run):
    rlvr("audit", "--budget", 0).fails_with("--budget")
