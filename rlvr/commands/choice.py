"""`rlvr choice`: accuracy as lm-eval scores MMLU, by the most probable of " A", " B", … after "Answer:"."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, cast

from rlvr.data.choices import ChoiceQuestion, letter, load_questions
from rlvr.data.selection import spread
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.lift import paired, rows_by_problem
from rlvr.files import digest
from rlvr.jobs.inputs import open_base, open_tuned, open_weights
from rlvr.jobs.options import ChoiceOptions, takes
from rlvr.jobs.resolve import Job, resolve
from rlvr.jobs.saving import save, saved_before
from rlvr.model import Adapter, Query, shared_length
from rlvr.notices import UserError, track
from rlvr.runs.figures import ChoiceResult, lift_record
from rlvr.task import source_of
from rlvr.types import Json

DOMINANT = 0.3
"""A letter dominates when it is predicted this much more often than it is right."""


@takes(ChoiceOptions)
def choice(options: ChoiceOptions) -> ChoiceResult:
    """Measure multiple-choice accuracy, as on MMLU."""
    return measure_choice(resolve(options))


def measure_choice(job: Job[ChoiceOptions], opened: Weights | None = None) -> ChoiceResult:
    options, questions = job.options, _load(job, "test")
    if options.spread and options.limit:
        questions = spread(questions, options.limit)
    questions = questions[: options.limit]
    if not questions:
        raise UserError(f"{options.data} has no test questions. Pass a file, or a folder with a test split.")
    examples = _examples(job, questions)
    prompts = [prompt(question, examples[question.subject]) for question in questions]
    inputs = digest([prompts, [question.gold for question in questions]])
    model = opened.model if opened else open_base(job)
    weights = opened or open_weights(job, model, open_tuned(job, model))
    if saved := saved_before(job, "choice", inputs, weights):
        return cast(ChoiceResult, saved)
    asked = []
    for question, text in zip(questions, prompts, strict=True):
        asked += queries(text, len(question.options), model.tokenizer)
        if (length := len(asked[-1].context + asked[-1].continuation)) > weights.engine.longest_query:
            raise UserError(
                f"{question.where} makes a prompt of {length} tokens, longer than the model's context of "
                f"{model.context}. Use fewer --shots, or shorten the question."
            )

    def answers(adapter: Adapter | None) -> list[Json]:
        scored = sorted(track(weights.engine.score(asked, adapter), "Scoring options", len(asked)))
        totals = (sum(logprobs) for _, logprobs in scored)
        return [_answer_record(question, [next(totals) for _ in question.options]) for question in questions]

    answered = rows_by_problem(weights.by_arm(answers), {})
    rows: list[Json] = [
        {
            "id": digest([question.text, question.options]),
            "subject": question.subject,
            "question": question.text,
            "options": question.options,
            "gold": letter(question.gold),
            "prompt": prompts[index],
            **answered[index],
        }
        for index, question in enumerate(questions)
    ]
    figures: ChoiceResult = {**_summarise(rows), "data": str(options.data), "shots": options.shots, "inputs": inputs}
    return save(job, "choice", figures, rows, weights)


def prompt(question: ChoiceQuestion, examples: Sequence[ChoiceQuestion]) -> str:
    about = f" about {question.subject.replace('_', ' ')}" if question.subject else ""
    solved = [f"{_question_text(example)} {letter(example.gold)}" for example in examples]
    opening = f"The following are multiple choice questions (with answers){about}."
    return "\n\n".join([opening, *solved, _question_text(question)])


def queries(text: str, options: int, tokenizer: Any) -> list[Query]:
    """Each letter is tokenised with its context, since " A" alone may be another token than it is there."""
    texts = [text, *(f"{text} {letter(index)}" for index in range(options))]
    context, *wholes = map(tuple, tokenizer(texts, verbose=False).input_ids)
    context = context[: min(shared_length(context, whole[:-1]) for whole in wholes)]
    return [Query(context, whole[len(context) :]) for whole in wholes]


def _load(job: Job[ChoiceOptions], split: str) -> list[ChoiceQuestion]:
    return load_questions(source_of(job.options.data), split, job.options.answer_is, job.options.encoding)


def _examples(job: Job[ChoiceOptions], questions: Sequence[ChoiceQuestion]) -> dict[str, list[ChoiceQuestion]]:
    """The worked examples of each subject, from the dev split."""
    options, examples = job.options, {}
    dev = _load(job, "dev") if options.shots else []
    for name in dict.fromkeys(question.subject for question in questions):
        examples[name] = [example for example in dev if example.subject == name][: options.shots]
        if len(examples[name]) < options.shots:
            raise UserError(
                f"--shots {options.shots} needs that many dev questions{name and f' on {name}'}, and {options.data} "
                f"has {len(examples[name])}. Lower --shots, or pass a folder with a dev split."
            )
    return examples


def _answer_record(question: ChoiceQuestion, logprobs: Sequence[float]) -> Json:
    best = logprobs.index(max(logprobs))
    odds = [math.exp(logprob - logprobs[best]) for logprob in logprobs]
    return {
        "prediction": letter(best),
        "correct": best == question.gold,
        "logprobs": list(logprobs),
        "probabilities": [each / sum(odds) for each in odds],
    }


def _summarise(rows: Sequence[Json]) -> ChoiceResult:
    if "tuned" not in rows[0]:
        return {"n": len(rows), "base": _arm_figures(rows, "base")}
    lift = paired([row | {"cluster": repr([row["question"], row["options"]])} for row in rows])  # Repeats count once.
    return {"base": _arm_figures(rows, "base"), "tuned": _arm_figures(rows, "tuned"), **lift_record(lift)}


def _question_text(question: ChoiceQuestion) -> str:
    options = [f"{letter(index)}. {option}" for index, option in enumerate(question.options)]
    return "\n".join([question.text.strip(), *options, "Answer:"])


def _arm_figures(rows: Sequence[Json], arm: str) -> Json:
    subjects = defaultdict(list)
    for row in rows:
        subjects[row["subject"]].append(row[arm]["correct"])
    predictions = [row[arm]["prediction"] for row in rows]
    chosen, right = Counter(predictions), Counter(row["gold"] for row in rows)
    letters = map(letter, range(max(len(row["options"]) for row in rows)))
    shares = {each: chosen[each] / len(rows) for each in letters}
    top = chosen.most_common(1)[0][0]
    return {
        "accuracy": fmean(row[arm]["correct"] for row in rows),
        "by_subject": {name: {"n": len(marks), "accuracy": fmean(marks)} for name, marks in subjects.items()},
        "predictions": predictions,
        "spread": shares,
        "dominant": top if shares[top] - right[top] / len(rows) > DOMINANT else None,
        "option_mass": fmean(sum(map(math.exp, row[arm]["logprobs"])) for row in rows),
    }
