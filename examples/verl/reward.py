"""A reward in verl's form, for rows with `data_source`, `prompt`, `reward_model` and `extra_info`."""

import re
from typing import Any


def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> dict[str, Any]:
    stated = re.findall(r"#### *(-?[0-9]+)", solution_str)
    if not stated:
        return {"score": 0.0}
    return {"score": 1.0 if stated[-1] == ground_truth else 0.1, "pred": stated[-1]}
