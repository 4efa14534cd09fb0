"""Edits to real run folders, for texts and sizes that no tiny model writes."""

import json
import re
import shutil
from pathlib import Path

from rlvr.files import read_json, read_rows, write_rows

FORMAT_1 = Path(__file__).parent.parent / "formats" / "1"
_MARKUP = "</script><script>window.hit=1</script><!--<script><img src=x>[red]m[/red][/no]:smile:"
HOSTILE = _MARKUP + "\x1b[2J\u202e\ud83d"
SPELLED_OUT = _MARKUP + r"\x1b[2J\u202e\ud83d"


def copy(folder, name):
    """To a folder beside it."""
    return Path(shutil.copytree(folder, folder.with_name(name)))


def edit(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def edit_settings(run, **changes):
    edit(run / "run.json", settings=read_json(run / "run.json")["settings"] | changes)


def relocate(root, old):
    for path in (*root.glob("*/run.json"), *root.glob("*/evals/*/*")):
        path.write_text(path.read_text().replace(str(old), str(root)))


def use_number(run):
    edit_settings(run, verifier="number", reward=[])
    edit(run / "run.json", verifier={"name": "number", "digest": None}, rewards=[])
    for path in run.glob("evals/eval*/results.json"):
        edit(path, verifier="number")


def kinds(names):
    return {name.partition("-")[0] for name in names}


def stale(rlvr):
    return kinds(rlvr("report", "--json").json["stale"])


def append(path, text="\n"):
    Path(path).write_text(Path(path).read_text() + text)


def change_golds():
    header, *lines = Path("colours.csv").read_text().splitlines()
    Path("colours.csv").write_text("\n".join([header, *(line.replace("3", "4") for line in lines)]))


def change_adapter(run):
    edit(run / "lora" / "adapter_config.json", lora_alpha=16)


def rows(outcomes, start=0):
    """One problem a letter: fixed, broken, both right, both wrong, or fixed where the base was cut off."""
    saved = read_rows(FORMAT_1 / "grpo-reasoner" / "evals" / "eval" / "samples.jsonl")
    fixed = next(row for row in saved if row["tuned"]["correct"] and not row["base"]["correct"])
    wrong, right = fixed["base"], fixed["tuned"]
    cut_off = wrong | {"completion": "Let me Ponder", "answer": None, "span": None, "finish": "length"}
    pairs = {"f": (wrong, right), "b": (right, wrong), "r": (right, right), "w": (wrong, wrong), "c": (cut_off, right)}
    made = []
    for number, letter in enumerate(outcomes, start):
        base, tuned = map(dict, pairs[letter])
        made.append(fixed | {"id": f"p{number}", "question": f"What follows {number}?", "base": base, "tuned": tuned})
    return made


def hostile_row():
    [row] = rows("f")
    row["question"] = row["tuned"]["error"] = HOSTILE
    row["base"] |= {"completion": HOSTILE, "span": None}
    return row


def replace_rows(run, replacement):
    """In the headline evaluation, whose figures stay as they were."""
    write_rows(run / "evals" / "eval" / "samples.jsonl", replacement)
    edit(run / "evals" / "eval" / "results.json", n=len(replacement))


def markup(outcome):
    """The page that a call of `rlvr report --json` wrote."""
    return Path(outcome.json["report"]).read_text()


def words(outcome):
    """The text of that page, without its data, script and style."""
    return " ".join(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", markup(outcome)).split())
