"""A second model's preference between two answers, and how far to trust it."""
