"""Arguments are read back from TRL's own config, so one that it drops or rewrites stops the run."""

import pytest
from trl import GRPOConfig

from rlvr.notices import UserError
from rlvr.training.stages.grpo import check_kept


@pytest.fixture
def arguments(tmp_path):
    return {"output_dir": str(tmp_path), "use_cpu": True, "bf16": False, "fp16": False, "beta": 0.5, "report_to": []}


def test_an_argument_that_trl_rewrites_is_refused_with_both_values(arguments):
    arguments["report_to"] = "none"
    with pytest.raises(UserError, match=r"\(report_to: 'none' became \[\]\).*scripts/run"):
        check_kept(arguments, GRPOConfig(**arguments))


def test_an_argument_that_the_config_lacks_is_refused(arguments):
    with pytest.raises(UserError, match=r"\(no_such_field: 1 became None\)"):
        check_kept(arguments | {"no_such_field": 1}, GRPOConfig(**arguments))


def test_every_change_is_named_but_that_of_mixed_precision(arguments):
    asked = arguments | {"bf16": True, "fp16": True, "beta": 0.1, "seed": 7}
    with pytest.raises(UserError, match=r"\(beta: 0.1 became 0.5; seed: 7 became 42\)"):
        check_kept(asked, GRPOConfig(**arguments))
