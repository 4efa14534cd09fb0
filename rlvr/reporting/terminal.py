"""What a command prints without `--json`, in `show_COMMAND`. Markup is off and control codes are spelled out."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from rlvr.notices import duration, note, printable
from rlvr.reporting import metrics, wording
from rlvr.reporting.metrics import Metric, between, interval, p_value, percent, points, rate
from rlvr.runs import figures
from rlvr.runs.figures import ARMS, Asked, Attempt, arms_in, has_part_credit
from rlvr.types import Json

MOST_ROWS = 20
STATUS_STYLES = {"holds": "green", "fails": "red", "inconclusive": "yellow", "not run": "dim"}
COLOURS = {"fixed": "green", "right": "green", "broken": "red", "wrong": "red"}

stdout = Console(markup=False, emoji=False, highlight=False)


def say(line: str = "", style: str = "") -> None:
    stdout.print(Text(printable(line), style), soft_wrap=True)


def caution(paragraphs: Iterable[str]) -> None:
    """Print each paragraph in yellow, between blank lines."""
    say()
    for paragraph in paragraphs:
        say(paragraph, "yellow")
        say()


def table(header: Sequence[str], rows: Iterable[Sequence[str]], justify: JustifyMethod = "right") -> None:
    """The first column holds labels."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        grid.add_column(Text(printable(title)), justify=justify if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    stdout.print(grid)


def show_check(result: Json) -> None:
    say("The first problem's prompt:", "bold")
    say(f"{result['prompt'].rstrip()}\n")
    say("Samples of the base, under its best prompt:", "bold")
    for first, second in zip(result["samples"][::2], result["samples"][1::2], strict=True):
        _show_question(first)
        _show_attempts({"sample 1": first, "sample 2": second}, has_part_credit(result["samples"]))
    for flags, reason in wording.chosen_flags(result["choices"]):
        say(f"{flags}: {reason}")
    say(f"\ngroups with signal: {result['signal']:.0%}")
    if "called_tool" in result:
        say(f"episodes that called a tool: {result['called_tool']:.0%}; failed calls: {result['failed_calls']:.0%}")
    errors = result["verifier_errors"]
    say(f"verifier errors: {len(errors)}{f', such as {errors[0]}' if errors else ''}")
    say(f"smallest lift that {result['test_size']:,} test problems can detect: about {points(result['detectable'])}")
    time, step = duration(result["seconds"]), duration(result["step_seconds"])
    say(f"training: about {time} without validations, at {step} a step, in {result['memory_gib']:.1f} GiB\n")
    say(f"{result['verdict']}: {result['sentence']}", "bold")
    say(f"next: {result['command']}")


def show_train(result: Json) -> None:
    step = f"step {result['adapter_step']} of {result['steps']}" if result["adapter_step"] else "the warm start"
    say(f"adapter: {result['adapter']} ({step})")


def show_run(result: Any) -> None:
    (show_eval if "kind" in result else _show_recipe)(result)


def show_eval(result: figures.Evaluation) -> None:
    arms, size = arms_in(result), _size(result["n"], result["test_size"], "problems")
    pass_at_1 = metrics.pass_at_1(result)
    _show_by_arm(pass_at_1)
    if "tuned" in result:
        say(f"lift: {pass_at_1.change}", "bold")
        say(f"95% interval: {pass_at_1.interval}, {p_value(result['p_value'])} ({wording.name_of_test(result)})")
        say(f"fixed {result['fixed']}, broken {result['broken']}, on {size}")
        say(wording.verdict(result))
        say(wording.ONE_SEED)
    else:
        if bounds := result["base"].get("pass_at_1_ci"):
            say(f"95% interval: {between(bounds)}")
        say(f"on {size}")
    say()
    for score in metrics.of_score(result):
        _show_by_arm(score)
        if score.change:
            say(f"score lift: {score.change} (95% interval {score.interval}): {score.reading}", "bold")
        say()
    if stages := metrics.of_stages(result):
        rows = ([*_with_lift(each), each.reading] for each in stages)
        table(["stage", "before", "after", "added (95% interval)", ""], rows)
        say()
    for title, parts in metrics.of_parts(result).items():
        paired = ["lift (95% interval)", ""] if "tuned" in result else []
        table([title, *arms, *paired], ([*_with_lift(each), each.reading] if paired else each.row for each in parts))
        say()
    table(["", *arms], (metric.row for metric in metrics.of_reply_forms(result)))
    if "tuned" in result:
        say()
        table(["the lift, where", ""], ([label, points(part)] for label, part in wording.lift_parts(result).items()))
    caution(wording.cautions(result))
    _show_paths(result)


def _show_recipe(recipe: figures.Recipe) -> None:
    size = _size(recipe["n"], max(each.get("test_size", 0) for each in recipe["seeds"]), "problems")
    table([size, *ARMS, "lift (95% interval, over problems alone)"], map(_with_lift, metrics.of_seeds(recipe)))
    say()
    _show_by_arm(metrics.pass_at_1(recipe, "mean pass@1"))
    say("\n".join([wording.recipe_summary(recipe), *wording.recipe_score(recipe)]), "bold")
    caution(wording.recipe_cautions(recipe))
    _show_paths(recipe)


def show_compare(result: Json) -> None:
    say(f"{wording.comparison_scope(result)}\n")
    rows = (
        [arm["name"], percent(arm["pass_at_1"]), between(arm["pass_at_1_ci"]), *wording.unusable_shares(result, arm)]
        for arm in result["arms"]
    )
    table(["arm", "pass@1", "95% interval", "cut off", "no answer"], rows)
    say()
    for pair in result["pairs"]:
        say(f"{wording.pair_title(pair)}: {points(pair['lift'])}, which {wording.pair_verdict(pair)}", "bold")
        counts = f"fixed {pair['fixed']}, broken {pair['broken']}"
        say(f"  95% interval: {interval(pair['lift_ci'])}, {p_value(pair['p_value'])}; {counts}")
        for detail in wording.pair_details(pair):
            say(f"  {detail}")
    say("\n".join([*wording.lifts_kept(result), wording.coverage(len(result["arms"]), "arms")]))
    caution(result["cautions"])
    _show_paths(result)
    if result["passed"] is not None:
        say(wording.gate_verdict(result), "bold green" if result["passed"] else "bold red")


def show_audit(result: figures.Audit) -> None:
    for check in result["checks"]:
        figure = f": {check['figure']}" if check["figure"] else ""
        say(f"{check['status']:13}{check['doubt']}{figure}", STATUS_STYLES[check["status"]])
        say(f"{'':13}{check['sentence']}")
    say()
    say(result["summary"], "bold")


def show_report(result: Json) -> None:
    if result["unpooled"]:
        say(f"The seeds give no lift for the recipe yet. {result['unpooled']}", "yellow")
    if result["evaluation"]:
        caution(wording.corrected_verifier(result["evaluation"]))
    for name, reasons in result["why_stale"].items():
        leads = result["evaluation"] is not None and result["evaluation"]["name"] == name
        say(f"{'Shown, but stale' if leads else 'Left out as stale'}: {name}: {'; '.join(reasons)}.", "yellow")
    _show_paths(result)


def show_passk(result: figures.PassAtK) -> None:
    arms = arms_in(result)
    say(f"{result['n']} problems, {result['draws']} samples each, temperature {result['temperature']:g}\n")
    rows = []
    for k in result["base"]["pass_at_k"]:
        textbook = " / ".join(percent(result[arm]["textbook_pass_at_k"][k]) for arm in arms)
        rows.append([*_with_lift(metrics.of_passk(result, k)), textbook])
    rows += map(_with_lift, metrics.of_majority(result, "majority"))
    rows.append(rate("cut off", result, "cut_off").row)
    paired = ["lift (95% interval)"] if "tuned" in result else []
    table(["", *arms, *paired, "textbook"], rows)
    say("\nThe headline is the unbiased estimator. The textbook 1 - (1 - c/n)^k runs low.")
    cautions = list(wording.left_out_or_failed(result))
    if doubtful := [f"pass@{k}" for k, each in result.get("lift_at_k", {}).items() if each.get("rests_on_errors")]:
        cautions.append(f"The verifier's errors could account for the change in {', '.join(doubtful)}.")
    caution(cautions)
    _show_paths(result)


def show_perplexity(result: figures.Perplexity) -> None:
    for arm in arms_in(result):
        say(f"{arm:5} perplexity: {result[arm]['perplexity']:.4f}  bits per byte: {result[arm]['bits_per_byte']:.4f}")
    if "ratio" in result:
        bounds = result["ratio_ci"]
        spread = f"95% interval {bounds[0]:.4f} to {bounds[1]:.4f}" if bounds else "too little text for an interval"
        say(f"tuned / base: {result['ratio']:.4f} ({spread})", "bold")
    say(f"{result['tokens']:,} tokens, window {result['window']}, stride {result['stride']}; {result['bos']}")
    _show_paths(result)


def show_choice(result: figures.ChoiceResult) -> None:
    arms, accuracy = arms_in(result), rate("accuracy", result, "accuracy", lift=result)
    _show_by_arm(accuracy)
    if accuracy.change:
        say(f"change: {accuracy.change} (95% interval {accuracy.interval}, {p_value(result['p_value'])})", "bold")
    say(f"{result['n']} questions, {result['shots']}-shot\n")
    subjects = [
        [name or "all", str(part["n"]), *(percent(result[arm]["by_subject"][name]["accuracy"]) for arm in arms)]
        for name, part in result["base"]["by_subject"].items()
    ]
    table(["subject", "n", *arms], subjects)
    say()
    shares = [rate(letter, result, "spread", letter) for letter in result["base"]["spread"]]
    shares.append(rate("probability on the letters", result, "option_mass"))
    table(["predicted", *arms], (metric.row for metric in shares))
    say()
    for arm in arms:
        if letter := result[arm]["dominant"]:
            habit = f"the {arm} model picks it {percent(result[arm]['spread'][letter])} of the time"
            say(f"warning: {letter} dominates: {habit}, so accuracy says little.", "yellow")
    _show_paths(result)


def show_contamination(result: Json) -> None:
    hits = result["flagged"]
    say(f"{len(hits)} of {result['n']} test items overlap {result['corpus']}", "bold")
    say()
    for hit in hits[:MOST_ROWS]:
        header = [f"test item {hit['index']}: {hit['kind']}, {hit['share']:.0%}", hit["where"]]
        table(header, [[hit["question"], hit["excerpt"]]], justify="left")
        say()
    if len(hits) > MOST_ROWS:
        say(f"{len(hits) - MOST_ROWS} more are in the samples file.")
    if result["templated"]:
        say("These problems come from templates, so eval and audit count only the true copies.")
    say("This cannot see the model's pretraining data.")
    _show_paths(result)


def show_export(result: Json) -> None:
    say(f"model: {result['output']}" + (f" ({result['dtype']})" if "dtype" in result else ""))
    say(f"serve: {result['serve']}", "bold")
    if result["stops"]:
        say(f"Only Ollama keeps stop strings. With another server, send these as `stop`: {json.dumps(result['stops'])}")


def show_predict(result: Json) -> None:
    for row in result.get("rows", ()):
        print(json.dumps(row))
    counts = f"{result['n']:,} answered, {result['cut_off']:,} cut off, {result['no_answer']:,} with no usable answer"
    (say if "output" in result else note)(counts)
    _show_paths(result)


def show_runs(result: Json) -> None:
    for run in result["runs"]:
        say(run["run"], "bold")
        if "error" in run:
            say(f"  unreadable: {run['error']}", "red")
            continue
        say(f"  {run['model']} on {run['data']}")
        chosen = "" if run["adapter_step"] in (None, run["step"]) else f", with the adapter of {run['adapter_step']}"
        kept = ", ".join(map(str, run["kept_steps"])) or "none"
        say(f"  {run['state']} at step {run['step']}{chosen}; steps kept: {kept}")
        say(f"  {wording.lift_in_brief(run['evaluation'])}")
    if not result["runs"]:
        say(f"There is no run in {result['folder']}.")


def show_doctor(result: Json) -> None:
    for check in result["checks"]:
        status, style = ("ok", "") if check["ok"] else ("FIX", "red")
        say(f"{status:4}{check['name']}: {check['detail']}", style)


def show_grade(result: Json) -> None:
    grades, rows = result["scores"], []
    for number, grade in enumerate(grades[:MOST_ROWS], 1):
        verdict = "error" if grade["error"] else "right" if grade["correct"] else "wrong"
        values = (f"{value:.3g}" for value in (grade["value"], *grade["rewards"].values()))
        rows.append([str(number), verdict, *values, wording.brief(grade["answer"] or "")])
    table(["row", "", "score", *grades[0]["rewards"], "answer"], rows)
    if len(grades) > MOST_ROWS:
        say(f"{len(grades) - MOST_ROWS:,} more rows: --json has them all.")
    right = f"{sum(each['correct'] for each in grades):,} of {result['n']:,} correct"
    say(f"{right} ({percent(result['accuracy'])}), mean score {result['mean_score']:.3g}", "bold")
    say(f"95% interval: {between(result['accuracy_ci'])}")
    if failed := [f"Row {number}: {each['error']}" for number, each in enumerate(grades, 1) if each["error"]]:
        caution([f"The verifier failed on {len(failed):,} row(s), which count as wrong. {failed[0]}"])


def show_judge(result: Json) -> None:
    first, second = result["sides"]
    n, unread = result["n"], result["unreadable"]
    say(f"judge: {result['judge']['name']}")
    win_rate, bounds, p = result["win_rate"], result["win_rate_ci"], result["p_value"]
    if win_rate is None or bounds is None or p is None:
        say("win rate: none, since no pair got two readable verdicts", "bold")
    else:
        say(f"win rate of {second} over {first}: {percent(win_rate)} (a tie counts half)", "bold")
        say(f"95% interval: {between(bounds)}, {p_value(p)} (exact sign test)")
    size = _size(n, result["file_size"], "pairs")
    say(f"won {result['wins']}, lost {result['losses']}, tied {result['ties']}, undecided {unread['pairs']}, on {size}")
    say(f"ties: {result['position']['flips']} flipped with the order, {result['identical']} were identical")
    say(f"unreadable verdicts: {unread['verdicts']} of {unread['asked']}")
    if p is not None and p >= 0.05:
        say("The gap from 50% may be noise.")
    if habits := _judge_habits(result):
        say()
        table(["", "rate", "95% interval", "pairs"], habits)
    if (human := result.get("human")) and human["n"]:
        say()
        value = "undefined, since the labels never vary" if human["kappa"] is None else f"{human['kappa']:z.2f}"
        say(f"Cohen's kappa with the human labels: {value}")
    caution(_judge_cautions(result))
    say("This is one model's opinion, not ground truth. Read some of the pairs before you rely on it.")
    _show_paths(result)


def _judge_cautions(result: Json) -> Iterator[str]:
    unread, position, longer = result["unreadable"], result["position"], result["longer"]
    if unread["pairs"]:
        fix = "Their rows show why; a stronger instruct model may do better as --judge."
        if unread["cut_off"]:
            fix = f"{unread['cut_off']} replies were cut off: raise --judge-max-tokens."
        yield (
            f"The win rate leaves out {unread['pairs']} pair(s) with an unreadable verdict. With them it "
            f"would lie in the range {between(unread['win_rate_range'])}. {fix}"
        )
    if result["same_family"]:
        yield "The judge is from the judged model's family, and may favour text that is like its own."
    if position["flips"] * 2 > position["n"]:
        yield (
            "Most verdicts flipped with the order: this judge goes by position more than by content, "
            "which pulls the win rate towards 50%."
        )
    if longer["p_value"] is not None and longer["p_value"] < 0.05 and (longer["rate"] or 0) > 0.5:
        yield "The judge favours the longer answer. Check that the winner is better, not just longer."
    if (human := result.get("human")) and human["kappa"] is not None and human["kappa"] < 0.4:
        yield "The judge agrees poorly with the human labels (kappa below 0.4)."
    if any((cut := result.get("cut_off", {})).values()):
        yield (
            f"{cut['base']} base and {cut['tuned']} tuned answers were cut off at {result['max_tokens']} "
            "tokens and judged as they stood. Try a larger --max-tokens."
        )


def _judge_habits(result: Json) -> list[list[str]]:
    shares = {"judge picks the answer shown first": result["position"], "judge picks the longer": result["longer"]}
    if human := result.get("human"):
        agreement = {"n": human["n"], "rate": human["agreement"], "ci": human["agreement_ci"]}
        shares["humans pick the longer"] = human["longer"]
        shares["judge agrees with humans"] = agreement
        shares["the same, ties left out"] = human["without_ties"]
    return [
        [label, percent(share["rate"]), between(share["ci"]), str(share["n"])]
        for label, share in shares.items()
        if share["rate"] is not None and share["ci"]
    ]


def _show_by_arm(metric: Metric) -> None:
    for arm, value in zip(ARMS, metric.values, strict=False):
        say(f"{arm:5} {metric.name}: {value}")


def _show_paths(result: Mapping[str, Any]) -> None:
    for key in ("samples", "report", "output"):
        if key in result:
            say(f"{key}: {result[key]}")


def _with_lift(metric: Metric) -> list[str]:
    return [*metric.row, f"{metric.change} ({metric.interval.removesuffix(' pts')})"] if metric.change else metric.row


def _size(n: int, whole: int, unit: str) -> str:
    return f"{n} {unit}" if n == whole else f"the first {n} of {whole} {unit}"


# Completions side by side, with each extracted answer marked


def show_samples(result: Json) -> None:
    if "groups" in result:
        _show_groups(result)
        return
    with_score = has_part_credit(row[arm] for row in result["rows"] for arm in arms_in(row))
    for row in result["rows"]:
        label = row["outcome"].replace("_", " "), f"bold {COLOURS.get(row['outcome'], '')}"
        stdout.print(Text.assemble((f"#{row['index'] + 1} ", "bold"), label, (f"  {printable(row['id'])}", "dim")))
        _show_question(row)
        _show_attempts({arm: row[arm] for arm in arms_in(row)}, with_score)
    kind = "samples" if Path(result["eval"]).name.startswith("passk") else "problems"
    _show_count(result, f"{kind} match in {result['eval']}")
    if result["stale"]:  # the warning at the top has scrolled away
        say(f"These completions and verdicts are stale: {'; '.join(result['stale'])}.", "yellow")


def show_ask(result: Json) -> None:
    columns = []
    for arm in arms_in(result):
        reply = result[arm]
        answer = "no usable answer" if reply["answer"] is None else f"answer {wording.brief(reply['answer'])}"
        heading = Text.assemble((f"{arm}: ", "bold"), answer, ", cut off" if reply["cut_off"] else "")
        earlier = wording.roles_and_texts(reply.get("turns", [])[:-1])
        columns.append((heading, _conversation(earlier, "assistant", Text(printable(reply["completion"])))))
    _show_columns(columns)


def _show_groups(result: Json) -> None:
    for found in result["groups"]:
        group, title = found["rollouts"], f"step {found['step']}, group {found['group']}"
        stdout.print(Text.assemble((title, "bold"), (f"  {wording.group_summary(group)}", "dim")))
        _show_question(group[0])
        chosen = wording.best_and_worst(group)
        if (match := group[found["match"]]) not in chosen.values():
            chosen["match"] = match
        _show_attempts(chosen, has_part_credit(group), [printable(wording.reward_of(each)) for each in chosen.values()])
    where = f"at step {result['step']}" if result["step"] else "in the steps kept"
    _show_count(result, f"groups match {where}")
    say(f"Steps kept: {', '.join(map(str, result['steps']))}.")


def _show_count(result: Json, what: str) -> None:
    more = f" {result['more']} more: raise --show to see them." if result["more"] else ""
    say(f"{result['matched']} of {result['n']} {what}.{more}")


def _show_question(asked: Asked) -> None:
    if "source" in asked:
        stdout.print(Text.assemble(("set: ", "dim"), printable(asked["source"])))
    question = Text(printable(asked["question"]), overflow="fold")
    stdout.print(_conversation(wording.roles_and_texts(asked.get("history", ())), "user", question))
    if asked["gold"]:
        stdout.print(Text.assemble(("gold: ", "dim"), wording.brief(asked["gold"])))


def _show_attempts(attempts: Mapping[str, Attempt], with_score: bool, notes: Sequence[str] = ()) -> None:
    """Each note goes under its attempt's heading."""
    columns = [_column(wording.shown_attempt(name, attempt, with_score)) for name, attempt in attempts.items()]
    for (heading, _), remark in zip(columns, notes, strict=False):
        heading.append(f"\n{remark}")
    _show_columns(columns)


def _show_columns(columns: Sequence[tuple[Text, Text]]) -> None:
    """Show the completions side by side, each under its heading."""
    headings, completions = zip(*columns, strict=True)
    grid = Table(box=box.ROUNDED, expand=True, border_style="dim", show_header=False, show_lines=True)
    for _ in headings:
        grid.add_column(ratio=1, overflow="fold")
    grid.add_row(*headings)
    grid.add_row(*completions)
    stdout.print(grid)
    say()


def _column(shown: Json) -> tuple[Text, Text]:
    verdict, (before, answer, after) = "right" if shown["correct"] else "wrong", shown["parts"]
    remarks = "".join(f", {remark}" for remark in shown["remarks"])
    heading = Text.assemble((f"{shown['name']}: ", "bold"), (verdict, COLOURS[verdict]), remarks)
    completion = Text.assemble(before, (answer, f"bold underline {COLOURS[verdict]}"), after)
    return heading, _conversation(shown["turns"], "assistant", completion)


def _conversation(turns: Sequence[tuple[str, str]], role: str, last: Text) -> Text:
    """The earlier `turns` and then the `last`, each after its role. A lone turn needs no role."""
    if not turns:
        return last
    earlier = (Text.assemble((f"{speaker}: ", "cyan"), text, "\n") for speaker, text in turns)
    return Text.assemble(*earlier, (f"{role}: ", "cyan"), last, overflow="fold")
