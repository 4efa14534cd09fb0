"""JSON extraction with part credit. The gold is an object, and arrives as a dict."""

import json


def fields_right(completion: str, gold: dict[str, object]) -> float:
    """The share of fields that are right. An invented field counts against it."""
    try:
        found = json.loads(completion[completion.index("{") : completion.rindex("}") + 1])
    except ValueError:
        return 0
    return sum(found.get(key) == value for key, value in gold.items()) / len(gold | found)
