"""`rlvr judge`: a second model's opinion of two answers, for prompts that no verifier can check."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from rlvr.data.pairs import Pair, PairFile, read_pairs
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.judge import Judge, LocalJudge, RemoteJudge, judge_pairs
from rlvr.evaluation.stats import from_counts
from rlvr.jobs.inputs import open_base, open_tuned, open_weights
from rlvr.jobs.options import JudgeOptions, takes
from rlvr.jobs.resolve import Job, configured, resolve
from rlvr.jobs.saving import save
from rlvr.model import Model
from rlvr.notices import UserError, note
from rlvr.prompt import Prompter, design_prompt
from rlvr.rollout import Arm, rollout
from rlvr.runs.figures import ARMS
from rlvr.settings.fields import ModelSettings, build, only
from rlvr.task import source_of
from rlvr.types import Json, Problem

_GENERIC_WORDS = {"meta", "model", "models", "base", "tuned", "merged", "final", "checkpoint", "chat", "instruct"}


@takes(JudgeOptions)
def judge(options: JudgeOptions) -> Json:
    """Compare open-ended answers with a second model."""
    file = _read_pairs(configured(options))
    job = resolve(options, needs_model=file.sides is None)
    referee = _open_judge(job, options.allow_http_key)
    pairs, weights = file.pairs[: job.options.limit], None
    about: Json = {"sides": list(file.sides or ARMS), "file_size": len(file.pairs), "judge": referee.record}
    if file.sides:
        rows = judge_pairs(referee, pairs)
        authors = set(file.authors)
        if "model" in options.given or (job.run and file.sides == ARMS):
            authors.add(str(job.settings.model))
        about["same_family"] = _same_family(referee, authors)
    else:
        model = open_base(job)
        weights = open_weights(job, model, open_tuned(job, model))
        rows = _answer_and_judge(job, weights, referee, pairs)
        related = isinstance(referee, LocalJudge) and _share_vocabulary(referee.model, model)
        about["same_family"] = related or _same_family(referee, [model.name])
        about["max_tokens"] = job.options.max_tokens
        about["cut_off"] = {arm: sum(row["finish"][arm] == "length" for row in rows) for arm in ARMS}
    figures = summarise_verdicts(rows)
    about["ok"] = not figures["unreadable"]["pairs"] or figures["position"]["n"] > 0
    return save(job, "judge", figures | about, rows, weights)


def _read_pairs(options: JudgeOptions) -> PairFile:
    if not options.data:
        raise UserError("Pass --data FILE: answer pairs, or prompts for base and tuned to answer.")
    if not options.judge:
        raise UserError("Pass --judge MODEL: a hub id or a folder, or a model's name at --judge-url.")
    first, second = options.first_column, options.second_column
    if (first or second) and not (first and second and first != second):
        raise UserError("--first-column and --second-column go together, and name two different columns.")
    answers = (first, second) if first and second else None
    file = read_pairs(source_of(options.data), options.question_column, answers, options.label_column, options.encoding)
    if file.sides and options.adapter:
        raise UserError(
            f"{options.data} already holds both answers, so --adapter would do nothing. Drop it, or pass "
            "a file of prompts alone."
        )
    first_of_each: dict[tuple[object, ...], Pair] = {}
    for pair in file.pairs:
        first_of_each.setdefault((pair.question, pair.first, pair.second), pair)
    if repeats := len(file.pairs) - len(first_of_each):
        note(f"{repeats:,} row(s) repeat an earlier one. Each distinct pair counts once.")
    return replace(file, pairs=list(first_of_each.values()))


def _open_judge(job: Job[JudgeOptions], allow_http_key: bool) -> Judge:
    """`allow_http_key` must come from the flags. The job's options would let a config file set it."""
    options = job.options
    if options.judge_url is None:  # The hardware options serve both models, but --revision is the judged model's.
        chosen = only(ModelSettings, job.chosen) | {"model": options.judge, "revision": None}
        return LocalJudge(build(ModelSettings, chosen))
    from rlvr.model.endpoint import Endpoint, Terms  # httpx is slow to import.

    endpoint = Endpoint(options.judge_url, str(options.judge), options.judge_timeout, allow_http_key, Terms())
    saved = job.evals / ".verdicts.jsonl"
    return RemoteJudge(endpoint, options.judge_max_tokens, saved, options.judge_concurrency, options.fresh)


def _answer_and_judge(job: Job[JudgeOptions], weights: Weights, referee: Judge, prompts: Sequence[Pair]) -> list[Json]:
    """Have base and tuned answer the prompts greedily, without the task's instruction or format, and judge them."""
    if weights.adapter is None:
        raise UserError(
            "The file holds prompts alone, and one model gives nothing to compare. Pass --adapter or --run; "
            "or, if the file does hold answers, name them with --first-column and --second-column."
        )
    note(f"The file holds no answers, so base and tuned answer its prompts ({len(prompts)}).")
    bare = job.settings.model_copy(update={"format": "none", "instruction": None, "shots": 0})
    prompter = Prompter(weights.model, design_prompt(weights.model, bare))
    problems, decoding = [Problem(prompt.question) for prompt in prompts], prompter.decoding(job.options.max_tokens)
    answers = weights.by_arm(lambda adapter: rollout(weights.cached, Arm(prompter, adapter), problems, decoding))
    base, tuned = ([answer.text.rpartition("</think>")[2].strip() for answer in answers[arm]] for arm in ARMS)
    pairs = [replace(prompt, first=base[at], second=tuned[at]) for at, prompt in enumerate(prompts)]
    return [
        row | {"finish": {arm: answers[arm][index].finish for arm in ARMS}}
        for index, row in enumerate(judge_pairs(referee, pairs))
    ]


def summarise_verdicts(rows: Sequence[Json]) -> Json:
    """The win rate is the second answer's. Its interval and p-value hold however the undecided pairs would have gone.

    A judge does not fail at random: a filter or a length limit may remove just the pairs that one side loses.
    """
    decided = [row for row in rows if row["winner"]]
    count = Counter(row["winner"] for row in rows)
    wins, losses, ties, undecided = count["second"], count["first"], count["tie"], count[None]
    score = share(len(decided), wins, losses)
    worst, best = share(len(rows), wins, losses + undecided), share(len(rows), wins + undecided, losses)
    if decided and worst["ci"] and best["ci"]:
        score["ci"] = [worst["ci"][0], best["ci"][1]]
        weakest = worst if wins > losses else best
        score["p_value"] = weakest["p_value"] if abs(wins - losses) > undecided else 1.0
    verdicts = [verdict for row in rows for verdict in row["verdicts"]]
    points = wins + ties / 2
    figures: Json = {
        "n": len(rows),
        "win_rate": score["rate"],
        "win_rate_ci": score["ci"],
        "p_value": score["p_value"],
        "wins": wins,
        "losses": losses,
        "ties": ties,
        "identical": sum(not row["verdicts"] for row in rows),
        "unreadable": {
            "pairs": undecided,
            "verdicts": sum(verdict["choice"] is None for verdict in verdicts),
            "asked": len(verdicts),
            "cut_off": sum(verdict.get("finish") == "length" for verdict in verdicts),
            "win_rate_range": [points / len(rows), (points + undecided) / len(rows)],
        },
        "position": _position(decided),
        "longer": _longer(decided, "winner"),
    }
    if any(row["human"] for row in rows):
        figures["human"] = _agreement(rows)
    return figures


def share(n: int, ahead: int, behind: int) -> Json:
    """The share of `n` contests won, where the rest are ties worth half.

    The share equals (1 + the paired difference) / 2, so it takes the same score interval and exact sign test.
    """
    if not n:
        return {"n": 0, "rate": None, "ci": None, "p_value": None}
    lift = from_counts(n, ahead, behind)
    bounds = [(1 + bound) / 2 for bound in lift.ci]
    return {"n": n, "rate": (n + ahead - behind) / (2 * n), "ci": bounds, "p_value": lift.p_value}


def kappa(ours: Sequence[str], theirs: Sequence[str]) -> float | None:
    """Cohen's kappa (1960): agreement beyond what the two raters' habits give by chance.

    Return None if `theirs` never varies, since it is then zero or undefined whatever `ours` says.
    """
    if len(set(theirs)) < 2:
        return None
    n, habits = len(ours), Counter(theirs)
    observed = sum(a == b for a, b in zip(ours, theirs, strict=True)) / n
    chance = sum(count * habits[label] for label, count in Counter(ours).items()) / n**2
    return (observed - chance) / (1 - chance)


def _position(decided: Sequence[Json]) -> Json:
    """How often the judge picks the answer that it reads first."""
    orders = Counter(tuple(v["choice"] for v in row["verdicts"]) for row in decided if row["verdicts"])
    first, second = orders["A", "A"], orders["B", "B"]
    return {**share(orders.total(), first, second), "flips": first + second}


def _longer(rows: Sequence[Json], rater: str) -> Json:
    """How often the verdict under the key `rater` goes to the longer answer."""
    uneven = [row for row in rows if len(row["first"]) != len(row["second"])]
    firm = [row for row in uneven if row[rater] != "tie"]
    picks = [(row[rater] == "first") == (len(row["first"]) > len(row["second"])) for row in firm]
    return share(len(uneven), picks.count(True), picks.count(False))


def _agreement(rows: Sequence[Json]) -> Json:
    """A tie is a third answer, so a judge that flips does not agree with a person who chose."""
    both = [row for row in rows if row["human"] and row["winner"]]
    agreed = sum(row["human"] == row["winner"] for row in both)
    overall = share(len(both), agreed, len(both) - agreed)
    firm = [row["human"] == row["winner"] for row in both if "tie" not in (row["human"], row["winner"])]
    return {
        "labelled": sum(bool(row["human"]) for row in rows),
        "n": len(both),
        "agreement": overall["rate"],
        "agreement_ci": overall["ci"],
        "kappa": kappa([row["winner"] for row in both], [row["human"] for row in both]),
        "without_ties": share(len(firm), firm.count(True), firm.count(False)),
        "longer": _longer(both, "human"),
    }


def _same_family(referee: Judge, authors: Collection[str]) -> bool | None:
    """Whether the judge is named like an author, whose text it may then favour. None if no author is known."""
    return any(named_alike(referee.record["name"], author) for author in authors) if authors else None


def named_alike(one: str, other: str) -> bool:
    """Whether one name's first word is in the other, as with Qwen2.5-3B and DeepSeek-R1-Distill-Qwen-7B."""
    ours, theirs = _name_words(one), _name_words(other)
    return one == other or (bool(ours and theirs) and (ours[0] in theirs or theirs[0] in ours))


def _name_words(name: str) -> list[str]:
    last = name.rstrip("/").rpartition("/")[2].lower()
    return [word for word in re.findall("[a-z]{3,}", last) if word not in _GENERIC_WORDS]


def _share_vocabulary(one: Model, other: Model) -> bool:
    """Related models differ in a few special tokens at most, whatever their folders are called."""
    ours, theirs = one.tokenizer.get_vocab(), other.tokenizer.get_vocab()
    return len(ours.items() & theirs.items()) >= 0.99 * max(len(ours), len(theirs))
