"""An environment: a game of higher or lower. Each episode gets a new instance, reset with its row's columns."""

import re


class Guessing:
    def reset(self, secret: int, highest: int) -> str:
        self.secret, self.won = secret, False
        return f"I am thinking of a number from 1 to {highest}. Reply with one guess."

    def step(self, reply: str) -> str | None:
        """What to tell the model next, or None when the game is over."""
        if not (guess := re.search("[0-9]{1,9}", reply)):
            return "Reply with a number."
        self.won = int(guess[0]) == self.secret
        return None if self.won else "Higher." if int(guess[0]) < self.secret else "Lower."

    def reward(self) -> bool:
        return self.won
