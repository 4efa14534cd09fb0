"""`rlvr choice`: MMLU-style accuracy for each arm."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import Field

from rlvr.commands.options import SubjectOptions
from rlvr.commands.subject import Subject
from rlvr.config import ModelSettings, only
from rlvr.data.choices import Question, letters, load_questions
from rlvr.errors import UserError
from rlvr.evaluation.choice import answer_record, prompt, queries, summarise
from rlvr.files import Json, digest


class Options(ModelSettings, SubjectOptions):
    data: str = "mmlu"
    """MMLU's CSV file or folder, a file of rows with `choices`, a hub id, or mmlu."""
    shots: int = Field(default=0, ge=0)
    """Worked examples in the prompt, taken from the same subject's dev split."""


def choice(options: Options) -> Json:
    subject = Subject(options)
    options = options.model_copy(update=only(Options, subject.chosen))  # what a config file adds
    questions = load_questions(options.data, "test")[: options.limit]
    if not questions:
        raise UserError(f"{options.data} has no test questions. Pass a file, or a folder with a test split.")
    examples = _examples(options, questions)
    prompts = [prompt(question, examples[question.subject]) for question in questions]
    inputs = digest([prompts, [question.gold for question in questions]])
    if saved := subject.saved("choice", inputs):
        return saved
    asked = []
    for question, text in zip(questions, prompts, strict=True):
        asked += queries(text, len(question.options), subject.model.tokenizer)
        if (length := len(asked[-1].context + asked[-1].continuation)) > subject.arms.engine.longest_query:
            raise UserError(
                f"{question.where} makes a prompt of {length} tokens, longer than the model's context of "
                f"{subject.model.context}. Use fewer --shots, or shorten the question."
            )
    scores = {arm: map(sum, found) for arm, found in subject.arms.score(asked, "Scoring options").items()}
    rows = [
        {
            "id": digest([question.text, question.options]),
            "subject": question.subject,
            "question": question.text,
        }
        | {"options": question.options, "gold": letters(question.gold + 1)[-1], "prompt": text}
        | {arm: answer_record(question, [next(found) for _ in question.options]) for arm, found in scores.items()}
        for question, text in zip(questions, prompts, strict=True)
    ]
    return subject.save(
        "choice", summarise(rows) | {"data": options.data, "shots": options.shots, "inputs": inputs}, rows
    )


def _examples(options: Options, questions: Sequence[Question]) -> dict[str, list[Question]]:
    examples: dict[str, list[Question]] = defaultdict(list)
    for example in load_questions(options.data, "dev") if options.shots else ():
        if len(examples[example.subject]) < options.shots:
            examples[example.subject].append(example)
    for name in dict.fromkeys(question.subject for question in questions):
        if len(examples[name]) < options.shots:
            raise UserError(
                f"--shots {options.shots} needs that many dev questions{name and f' on {name}'}, and {options.data} "
                f"has {len(examples[name])}. Lower --shots, or pass a folder with a dev split."
            )
    return examples
