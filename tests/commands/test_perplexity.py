import math
import tracemalloc
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rlvr as api
from rlvr.commands import perplexity
from tests import tiny

TEXT = "Ava has a red hat, naïvely.\nBen has a blue cup — 日本語.\n" * 12


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


@pytest.mark.parametrize(("window", "stride"), [(1024, 512), (64, 24), (50, 50), (9, 1)])
def test_it_equals_a_forward_pass_for_each_token(window, stride, rlvr, random_model, text):
    network = AutoModelForCausalLM.from_pretrained(random_model)
    ids, loss, done = AutoTokenizer.from_pretrained(random_model).encode(TEXT, add_special_tokens=False), 0, 0
    for end in [*range(window, len(ids), stride), len(ids)]:
        seen = torch.tensor([1, *ids[max(0, end - window) : end]])
        losses = torch.nn.functional.cross_entropy(network(seen[None]).logits[0, :-1], seen[1:], reduction="none")
        loss, done = loss + losses[done - end :].sum().item(), end
    result = rlvr(
        "perplexity", "--model", random_model, "--data", text, "--window", window, "--stride", stride, "--json"
    ).json
    assert result["tokens"] == len(ids)
    assert result["base"]["perplexity"] == pytest.approx(math.exp(loss / len(ids)), rel=1e-5)
    assert result["base"]["bits_per_byte"] == pytest.approx(loss / math.log(2) / len(TEXT.encode()), rel=1e-5)


def test_a_run_gets_a_paired_interval_from_the_command_and_the_function(rlvr, run, text):
    result = api.perplexity(data=str(text))
    assert result["ratio"] == pytest.approx(result["tuned"]["perplexity"] / result["base"]["perplexity"])
    assert result["ratio_ci"][0] < result["ratio"] < result["ratio_ci"][1]
    assert result["window"] == 2048
    assert f"tuned / base: {result['ratio']:.4f}" in rlvr("perplexity", "--data", text).out


def test_streaming_gives_the_tokens_of_the_whole_text_in_level_memory(monkeypatch):
    monkeypatch.setattr(perplexity, "CHUNK", 3000)
    tokenizer, peaks = tiny.make_tokenizer(), []
    pieces = [(TEXT * 20)[at : at + 97] for at in range(0, len(TEXT) * 20, 97)]
    assert list(perplexity.tokenise(pieces, tokenizer)) == tokenizer.encode(TEXT * 20, add_special_tokens=False)
    for times in (1, 10):
        tracemalloc.start()
        sum(1 for _ in perplexity.windows(perplexity.tokenise(pieces * times, tokenizer), 1, 64, 32))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["empty.txt"], "no text"),
        (["absent.txt"], "absent.txt"),
        (["text.txt", "--window", 9999], "context"),
        (["text.txt", "--window", 8, "--stride", 9], "skip"),
    ],
)
def test_bad_input(flags, word, rlvr, random_model, text):
    Path("empty.txt").write_text(" \n")
    rlvr("perplexity", "--model", random_model, "--data", *flags).fails_with(word)


def test_the_interval_does_not_narrow_when_alike_blocks_are_cut_finer():
    def interval(blocks):
        tokens = 1000 // blocks
        changes = [article % 3 / 10 for article in range(20) for _ in range(blocks)]
        rows = [{"tokens": tokens, "base": {"nll": tokens}, "tuned": {"nll": tokens * (1 + each)}} for each in changes]
        return perplexity.summarise_losses(rows, 1)["ratio_ci"]

    assert interval(10) == pytest.approx(interval(1))
