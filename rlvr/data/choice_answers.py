"""How a multiple-choice file names its right options. A lone "2" or "A" can mean several, so the whole file decides."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, islice, product
from string import ascii_uppercase
from typing import Literal

from rlvr.errors import UserError

Reading = Literal["letter", "index-from-0", "index-from-1", "text"]
READINGS: dict[Reading, str] = {
    "letter": "a letter or label",
    "index-from-0": "an index from 0",
    "text": "an option's text",
    "index-from-1": "an index from 1",
}


class AmbiguousAnswers(UserError):
    def __init__(self, message: str, readings: Sequence[Reading]) -> None:
        super().__init__(message)
        self.readings = readings


@cache
def letters(n: int) -> tuple[str, ...]:
    """A to Z, then AA, AB and so on."""
    return tuple(islice(("".join(word) for size in count(1) for word in product(ascii_uppercase, repeat=size)), n))


@dataclass(frozen=True, slots=True)
class Answer:
    where: str
    written: str
    options: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The row's own names for its options. They may be numbers, as some of ARC's are."""

    def named(self, reading: Reading) -> list[int]:
        """The options that it names when read this way."""
        written, size = self.written, len(self.options)
        names: Sequence[str]
        if reading == "text":
            names = [option.strip() for option in self.options]
        elif reading != "letter":
            first = 1 if reading == "index-from-1" else 0
            names = [str(first + index) for index in range(size)]
        elif written in self.labels:
            names = self.labels[:size]
        else:
            names, written = letters(size), written.upper()
        return [index for index, name in enumerate(names) if name == written]

    def gold(self, reading: Reading) -> int:
        named = self.named(reading)
        if len(named) != 1:
            raise UserError(
                f"{self.where}: read as {READINGS[reading]}, the answer {self.written[:40]!r} names "
                f"{len(named) or 'none'} of its {len(self.options)} options. Correct it. All of a file's answers are "
                f"read in one way, which --answer-is can set: {', '.join(READINGS)}."
            )
        return named[0]


def fitting(answers: Sequence[Answer]) -> list[Reading]:
    """The readings under which every answer names an option."""
    labelled = all(answer.written in answer.labels for answer in answers)  # then a number is a label, and no index
    possible: Collection[Reading] = ("letter", "text") if labelled else READINGS
    return [reading for reading in possible if all(answer.named(reading) for answer in answers)]


def decide(answers: Sequence[Answer], shared: Collection[Reading]) -> Reading:
    """One file's reading. A short file may fit several, so it follows those `shared` by all files of its source."""
    fits = fitting(answers)
    if not fits:  # the nearest one, so that the row that gets the blame is the odd one out
        return max(READINGS, key=lambda reading: sum(bool(answer.named(reading)) for answer in answers))
    fits = [reading for reading in fits if reading in shared] or fits
    for answer in answers if len(fits) > 1 else ():
        golds = {reading: answer.named(reading)[0] for reading in fits}
        if len(set(golds.values())) > 1:
            meanings = "; ".join(
                f"as {READINGS[reading]} it is option {letters(gold + 1)[-1]}, {answer.options[gold][:40]!r}"
                for reading, gold in golds.items()
            )
            raise AmbiguousAnswers(
                f"{answer.where}: the answer {answer.written[:40]!r} is ambiguous, and no other row settles it: "
                f"{meanings}. Pass {' or '.join(f'--answer-is {reading}' for reading in fits)}.",
                fits,
            )
    return fits[0]
