from types import SimpleNamespace

import pytest

from rlvr import rewards
from rlvr.config import layered
from rlvr.errors import UserError
from rlvr.experiment import settings_of


def files(**in_rewards):
    built_in = {"extract_answer": rewards.extract_answer, "is_correct": rewards.is_correct}
    return SimpleNamespace(), SimpleNamespace(), SimpleNamespace(**built_in | in_rewards)


def test_a_column_name_is_dropped_only_with_the_data_that_it_described():
    assert layered({"answer_column": "final"}, {"data": "b"}) == {"answer_column": "final", "data": "b"}
    assert layered({"answer_column": "final", "data": "a"}, {"data": "b"}) == {"data": "b"}


def test_a_users_own_constants_are_no_settings():
    assert settings_of(*files(LIMIT=5, BETA=0.1, FORMAT_WEIGHT=0.5)) == {"format_weight": 0.5}


def test_a_reward_without_a_name_is_refused():
    with pytest.raises(UserError, match="Wrap it"):
        settings_of(*files(EXTRA_REWARDS=[lambda completion: 0]))
