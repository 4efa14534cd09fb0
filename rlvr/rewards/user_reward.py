"""A user's extra reward. Any failure stops the run: a made-up score would be learnt."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from rlvr.errors import UserError
from rlvr.rewards.binding import Binding, Columns, bind
from rlvr.rewards.guard import FASTER, guarded
from rlvr.rewards.results import value_of
from rlvr.rewards.trl_style import TrlCall, is_trl_style
from rlvr.rewards.user_function import user_function
from rlvr.rewards.verifier import USUAL_TERMS, Shaping, Terms
from rlvr.types import Failure, Rollout


def load_reward(given: object, terms: Terms = USUAL_TERMS, weight: float = 1.0) -> Shaping:
    user, columns = user_function(given, "reward"), Columns(terms.problems)
    if is_trl_style(user.function):
        call: TrlCall | Binding = TrlCall(user, columns, terms.seconds)
    else:
        call = bind(user, columns, verifier=False)

    def pay(rollouts: Sequence[Rollout]) -> Iterator[float]:
        if isinstance(call, TrlCall):  # whose None means that it does not apply
            results: Iterable[Any] = (0 if result is None else result for result in call(rollouts))
        else:
            results = (guarded(partial(call, rollout), user.file, terms.seconds) for rollout in rollouts)
        for rollout, result in zip(rollouts, results, strict=True):
            if isinstance(value := value_of(result), Failure):
                fix = FASTER if value.kind == "TimeUp" else "Make it return a finite number for any text."
                raise UserError(f"The reward {user.name} failed on {rollout.text[:60]!r}: {value.cause}. {fix}")
            yield value

    return Shaping(user.name, pay, weight, user.digest)
