"""The terminal views of perplexity, multiple choice, pass@k, contamination and the audit."""

from collections import Counter

from rlvr.files import Json
from rlvr.reporting.terminal import interval, p_value, percent, points, say, table

SHOWN_HITS = 20


def show_perplexity(result: Json) -> None:
    for arm in _arms(result):
        say(f"{arm:5} perplexity: {result[arm]['perplexity']:.4f}  bits per byte: {result[arm]['bits_per_byte']:.4f}")
    if "ratio" in result:
        bounds = result["ratio_ci"]
        spread = f"95% interval {bounds[0]:.4f} to {bounds[1]:.4f}" if bounds else "too little text for an interval"
        say(f"tuned / base: {result['ratio']:.4f} ({spread})", "bold")
    say(f"{result['tokens']:,} tokens, window {result['window']}, stride {result['stride']}; {result['bos']}")
    say(f"samples: {result['samples']}")


def show_choice(result: Json) -> None:
    arms = _arms(result)
    for arm in arms:
        say(f"{arm:5} accuracy: {percent(result[arm]['accuracy'])}")
    if "lift" in result:
        say(
            f"change: {points(result['lift'])} "
            f"(95% interval {interval(result['lift_ci'])}, {p_value(result['p_value'])})",
            "bold",
        )
    say(f"{result['n']} questions, {result['shots']}-shot\n")
    table(
        ["subject", "n", *arms],
        (
            [
                name or "all",
                str(part["n"]),
                *(percent(result[arm]["by_subject"][name]["accuracy"]) for arm in arms),
            ]
            for name, part in result["base"]["by_subject"].items()
        ),
    )
    say()
    spread = [
        [letter, *(percent(result[arm]["spread"][letter]) for arm in arms)] for letter in result["base"]["spread"]
    ]
    table(
        ["predicted", *arms],
        [*spread, ["probability on the letters", *(percent(result[arm]["option_mass"]) for arm in arms)]],
    )
    say()
    for arm in arms:
        if letter := result[arm]["dominant"]:
            share = percent(result[arm]["spread"][letter])
            say(
                f"warning: {letter} dominates: the {arm} model picks it {share} of the time, so accuracy says little.",
                "yellow",
            )
    say(f"samples: {result['samples']}")


def show_passk(result: Json) -> None:
    arms, paired = _arms(result), "tuned" in result
    say(f"{result['n']} problems, {result['draws']} samples each, temperature {result['temperature']:g}\n")

    def change(gain: Json | None) -> list[str]:
        return [f"{points(gain['lift'])} ({interval(gain['lift_ci']).removesuffix(' pts')})"] if gain else []

    rows = [
        [
            f"pass@{k}",
            *(percent(result[arm]["pass_at_k"][k]) for arm in arms),
            *change(result["lift_at_k"][k] if paired else None),
            " / ".join(percent(result[arm]["textbook_pass_at_k"][k]) for arm in arms),
        ]
        for k in result["base"]["pass_at_k"]
    ]
    if result["base"]["majority"] is not None:
        rows.append(
            [
                "majority",
                *(percent(result[arm]["majority"]) for arm in arms),
                *change(result.get("majority_lift")),
            ]
        )
    rows.append(["cut off", *(percent(result[arm]["cut_off"]) for arm in arms)])
    table(["", *arms, *["lift (95% interval)"] * paired, "textbook"], rows)
    say("\nThe headline is the unbiased estimator. The textbook 1 - (1 - c/n)^k runs low.")
    if errors := sum(result[arm]["verifier_errors"] for arm in arms):
        say(f"The verifier failed on {errors} completion(s), which count as wrong.", "yellow")
    say(f"samples: {result['samples']}")


def show_contamination(result: Json) -> None:
    hits = result["flagged"]
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(hit["kind"] for hit in hits).items())
    say(
        f"{len(hits)} of {result['n']} test items overlap {result['corpus']}" + (kinds and f": {kinds}"),
        "bold",
    )
    for hit in hits[:SHOWN_HITS]:
        say()
        header = [f"test item {hit['index']}: {hit['kind']}, {hit['share']:.0%}", hit["where"]]
        table(header, [[hit["question"], hit["excerpt"]]], justify="left")
    say()
    if len(hits) > SHOWN_HITS:
        say(f"{len(hits) - SHOWN_HITS} more are in the samples file.")
    if result["templated"]:
        say("These problems come from templates, so eval and audit count only the true copies.")
    say("This cannot see the model's pretraining data.")
    say(f"samples: {result['samples']}")


def show_audit(result: Json) -> None:
    styles = {"holds": "green", "fails": "red", "inconclusive": "yellow", "not run": "dim"}
    for check in result["checks"]:
        say(
            f"{check['status']:13}{check['doubt']}" + (check["figure"] and f": {check['figure']}"),
            styles[check["status"]],
        )
        say(f"{'':13}{check['sentence']}")
    say()
    say(result["summary"], "bold")


def _arms(result: Json) -> list[str]:
    return [arm for arm in ("base", "tuned") if arm in result]
