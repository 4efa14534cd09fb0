"""reasoning-gym's tasks. tests/stacks/gym tries every one of them."""

import ast
import re
from importlib import metadata
from pathlib import Path

import pytest

from rlvr.data import load_splits
from rlvr.data.builtin.reasoning_gym import REFUSED, distinct_puzzles, open_generator
from rlvr.notices import UserError
from rlvr.rewards.verifiers.reasoning_gym import REPLACED_SCORERS, generated_verifier
from rlvr.types import Rollout

EVALUATORS = {"eval", "exec", "parse_expr", "sympify", "parse_latex", "lambdify", "simplify", "nsimplify", "interpret"}
EVALUATORS |= {"S", "Poly", "N", "solve", "expand", "__import__", "system", "Popen", "literal_eval"}
NOT_ON_THE_ANSWER = {
    "basic_arithmetic": {"eval(exp.replace('/', '//'))"},
    "bf": {"bfi.interpret(bf_program, buffer_output=True)"},
    "bitwise_arithmetic": {"eval(problem_str)", "eval(problem)"},
    "number_sorting": {"eval(entry['answer'])"},
    "polynomial_equations": {"expand(polynomial_expr)", "solve(Eq(polynomial_expanded, 0), variable, dict=False)"},
    "rubiks_cube": {"solver.solve()"},
    "generators_00_49": {"eval(rng.choice(fractions))"},
    "generators_50_99": {"eval(fraction)"},
}


def scored(task, answers, **changes):
    generator = open_generator(f"reasoning-gym:{task}")
    entry = generator.dataset[0]
    entry["metadata"] |= changes
    (problem,) = distinct_puzzles(generator, [entry]).values()
    verifier = generated_verifier({generator.source: (task, generator.dataset)}, 5)
    return [each.value for each in verifier([Rollout(problem, text.format(problem.answer)) for text in answers])]


@pytest.mark.parametrize("task", ["countdown", "puzzle24"])
def test_only_exact_arithmetic_on_the_given_numbers_is_rewarded(task):
    answers = "(7 - 1) * (2 + 2)", "6 * 4 * 1 * 1", "7**2 / 2 * 1", "(7 - 1) * (2 + 2) // 1", "7 + 1 + 2 + 2", "(7"
    texts = [f"<answer>{answer}</answer>" for answer in answers]
    assert scored(task, texts, numbers=[1, 2, 2, 7], target=24) == [1, 0, 0, 0, 0, 0]
    assert scored(task, ["<answer>7 * 7 / 2 * 1</answer>"], numbers=[1, 2, 7, 7], target=24) == [0]


@pytest.mark.parametrize("task", ["countdown", "binary_matrix", "spiral_matrix", "string_insertion", "n_queens"])
def test_an_answer_is_never_run(task, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert scored(task, ["<answer>\n{}\n</answer>", f"<answer>{code}</answer>"]) == [1, 0]
    assert not (tmp_path / "ran").exists()


def test_part_credit_and_hedges_are_not_rewarded():
    texts = "<answer>{}</answer>", "<answer>{} or 3</answer>", "<answer>3</answer><answer>{}</answer>"
    assert scored("leg_counting", texts) == [1, 0, 0]


def test_every_use_of_an_evaluator_in_the_library_is_classed():
    classed, unclassed = {*REFUSED, *REPLACED_SCORERS, "countdown", "puzzle24"}, {}
    for file in Path(metadata.distribution("reasoning-gym").locate_file("reasoning_gym")).rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        if file.stem in classed or not re.search(rf"\b({'|'.join(EVALUATORS)})\(", source):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        names = EVALUATORS - {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        calls = (node for node in nodes if isinstance(node, ast.Call))
        found = {ast.unparse(call) for call in calls if ast.unparse(call.func).rpartition(".")[2] in names}
        if found:
            unclassed[file.stem] = found
    assert unclassed == NOT_ON_THE_ANSWER


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("count_down", "Choose from: ab, acre"),
        ("countdown:most=4", "from: min_numbers, max_numbers"),
        ("countdown:size=many", "size cannot be 'many'"),
        ("countdown:size=0", "at least 1"),
        ("countdown:seed=None", "seed a whole number"),
        ("countdown:max_numbers=2", "max_numbers must be >= min_numbers"),
        ("simple_integration", "runs the model's text"),
    ],
)
def test_a_bad_source_is_refused_with_the_fix(source, message):
    with pytest.raises(UserError, match=message):
        load_splits(f"reasoning-gym:{source}")


def test_a_missing_library_is_refused_with_its_install_command(monkeypatch):
    monkeypatch.setattr(
        "rlvr.data.builtin.reasoning_gym.metadata.version", lambda _: metadata.distribution("not-installed")
    )
    with pytest.raises(UserError, match=r'pip install -c constraints.txt -e ".\[gym\]"'):
        load_splits("reasoning-gym:gcd:size=77")
