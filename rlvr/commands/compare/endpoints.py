"""The arms of `rlvr compare` that are models behind an OpenAI-compatible endpoint."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field, PositiveInt

from rlvr.commands.compare.arms import Comparison, ModelArm, NamedArm
from rlvr.notices import UserError
from rlvr.prompt import until_stop
from rlvr.rewards.answers.thinking import in_think_tags
from rlvr.runs.results import WITHOUT_RUN
from rlvr.settings.fields import Name, Strict, build
from rlvr.types import Json, Problem, Rollout

SAVED = WITHOUT_RUN / ".replies.jsonl"


class EndpointSettings(Strict):
    model: Name = ""
    prompt: Literal["bare", "full"] = "bare"
    """An export holds its prompt, and gets the bare question. Any other model needs the full prompt."""
    max_tokens: PositiveInt | None = None
    concurrency: int = Field(default=4, ge=1, le=64)
    timeout: float = Field(default=120, gt=0, le=86400)


class EndpointArm:
    def __init__(self, named: NamedArm, shared: Comparison, allow_http_key: bool) -> None:
        """The server is asked at once, so that a wrong address shows before any other arm is decoded."""
        from rlvr.model.endpoint import ServedModel, Terms  # httpx is slow to import

        self.named, self.name, self.arms, self.job = named, named.name, shared.arms, shared.job
        own = f"--for-arm {(number := self.arms.index(named) + 1)}."
        self.settings = settings = build(EndpointSettings, named.own, f" in {own[:-1]}")
        if self.job.settings.tools or self.job.settings.env:
            raise UserError("An endpoint gives one reply, and this task has tools or an environment. Leave it out.")
        terms = Terms(f"RLVR_ARM{number}_API_KEY", "the address", own + "model", own + "timeout", own + "concurrency")
        self.server = ServedModel(str(named.source), str(settings.model), settings.timeout, allow_http_key, terms)
        self._counts: list[tuple[int, int]] = []

    def answer(self, problems: Sequence[Problem], models: Sequence[ModelArm]) -> list[Rollout]:
        """The prompt, the stop strings and the token budget are those of the first of the `models`."""
        settings, prompter = self.settings, models[0].arm.prompter if models else None
        if settings.prompt == "full" and not prompter:
            raise UserError(f"{self.name} has no prompt to be sent, since no arm is a run or a model. Add one.")
        if prompter and "sets" in prompter.prompt:
            raise UserError(f"The sets differ in prompt or budget, so give {self.name} one at a time as --data.")
        asked = prompter.messages if prompter and settings.prompt == "full" else lambda each: each.messages
        max_tokens = settings.max_tokens or (models[0].job if models else self.job).settings.max_tokens
        prompts = [(each.origin.where, asked(each)) for each in problems]
        replies = self.server.complete(prompts, max_tokens, SAVED, settings.concurrency, self.job.options.fresh)
        if refused := [each for each in replies if "error" in each]:
            raise UserError(
                f"{self.name} gave no reply to {len(refused):,} problem(s), and they cannot count as wrong. "
                f"{refused[0]['error']}. Fix that and repeat the command: the other replies are saved."
            )
        if prompter and settings.prompt == "bare":
            pairs = zip(replies, prompter.ids(problems, 0), strict=True)
            self._counts = [(reply["prompt_tokens"], len(ids)) for reply, ids in pairs if reply["prompt_tokens"]]
        stops = prompter.prompt["stops"] if prompter else []
        return [_as_rollout(problem, reply, stops) for problem, reply in zip(problems, replies, strict=True)]

    def about(self, pairs: Sequence[Json]) -> Json:
        """If the first two arms are a base and its run, and the run has a lift, this has the share that is kept."""
        (base, tuned, *_), about = self.arms, self.named.about | {"served_model": self.server.model}
        lifts = {pair["b"]: pair["lift"] for pair in pairs if pair["a"] == base.name}
        has_lift = base.kind == "base" and tuned.run and lifts[tuned.name] > 0
        return about | {"lift_kept": lifts[self.name] / lifts[tuned.name]} if has_lift else about

    def cautions(self) -> Iterator[str]:
        if differing := [(theirs, ours) for theirs, ours in self._counts if theirs != ours]:
            yield (
                f"{self.name} counts other prompt tokens than we do on {len(differing):,} problem(s), such as "
                f"{differing[0][0]} for our {differing[0][1]}. For an export, that is the sign of a wrong template or "
                "tokenizer. Any other model needs the run's prompt: pass --for-arm N.prompt=full."
            )


def _as_rollout(problem: Problem, reply: Json, stops: Sequence[str]) -> Rollout:
    text, stopped = until_stop(reply["text"], stops)
    return Rollout(problem, in_think_tags(text), "length" if reply["finish"] == "length" and not stopped else "stop")
