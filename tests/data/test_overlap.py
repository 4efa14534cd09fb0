import textwrap
import tracemalloc
from pathlib import Path

import pytest

from rlvr.data import load_splits
from rlvr.data.overlap import corpus, find_overlap
from rlvr.data.overlap.corpus import Document, read_corpus
from rlvr.notices import UserError

GSM8K = Path(__file__).parents[3] / "shared" / "data" / "gsm8k"
ITEM = (
    "Mara's well-known bakery sells 1,200 loaves on Monday and three times as many on Tuesday. "
    "If each loaf costs $2.50 and the flour is free, how much does the bakery earn over both days?"
)
FILLER = "The river rose slowly through the autumn, and nobody in the valley minded.\n"


def find(item, *texts):
    return find_overlap([item], [Document(f"text {n}", text) for n, text in enumerate(texts)])


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (ITEM + "\n", "exact"),
        (ITEM.upper(), "copy"),
        (textwrap.fill(ITEM, 12), "copy"),
        (ITEM.replace("'", "’").replace("1,200", "1200"), "copy"),
        (FILLER * 50 + ITEM + FILLER * 50, "copy"),
        (ITEM.replace("2.50", "2.75"), "numbers changed"),
        (ITEM.replace("three", "four"), "numbers changed"),
        (ITEM.replace("Mara", "Tom"), "partial"),
    ],
    ids=range(8),
)
def test_each_kind_of_copy_is_named(text, kind):
    assert [hit.kind for hit in find(ITEM, FILLER, text)] == [kind]


def test_the_strongest_hit_wins_in_any_order():
    texts = [ITEM.replace("Mara", "Tom"), ITEM.replace("2.50", "3"), f"See: {ITEM.lower()} Done."]
    for order in texts, texts[::-1]:
        [hit] = find(ITEM, *order)
        assert (hit.kind, hit.where, hit.excerpt) == ("copy", f"text {order.index(texts[2])}", ITEM.lower()[:-1])


def test_pieces_far_apart_do_not_add_up():
    words = ITEM.split()
    pieces = [" ".join(words[start : start + 14]) for start in range(0, len(words), 7)]
    assert find(ITEM, " ".join(pieces))
    assert not find(ITEM, (FILLER * 10).join(pieces))
    assert not find(ITEM, *pieces)


def test_a_shared_instruction_is_not_overlap():
    stock = "Solve the following problem step by step, show all of your work, and put the final answer in a box. "
    questions = [f"{stock}Count the {thing} here." for thing in "abcdefgh"]
    hits = find_overlap(questions, [Document("a", stock + "Name a bird."), Document("b", questions[3].lower())])
    assert [(hit.index, hit.kind) for hit in hits] == [(3, "copy")]


@pytest.mark.parametrize(
    ("item", "text", "flagged"),
    [
        ("What is 12 * 7?", "Quiz: what is 12×7? It is 84.", True),
        ("What is 12 * 7?", "What is 13 * 7?", False),
        ("What is 12 * 7?", "What is 12 + 7?", False),
        ("What is 12 * 7?", "What is 12 * 75?", False),
        ("What is 12 * 7?", "What is 12 * 7 + 3?", False),
        ("What is 12 * 7?", "What is 12 * 7 squared?", False),
        ("12 * 7 - 1", "3 + 12 * 7 - 1", False),
        ("Why not?", "He asked why not, and left.", False),
        ("Why not?", "First line\nwhy not\nLast line", True),
        ("???", "!!!", False),
    ],
)
def test_a_short_item_must_match_whole(item, text, flagged):
    assert bool(find(item, text)) == flagged


@pytest.mark.parametrize(
    "item",
    [
        "小明有15个苹果，他给了小红一些之后又在商店买了几个，请问他现在还有多少个苹果？",
        "У Маши было 15 яблок, и она отдала несколько брату. Сколько яблок у неё осталось?",
        "राम के पास 15 सेब हैं और वह कुछ सेब अपने भाई को देता है। कितने सेब बचे?",
    ],
)
def test_other_scripts_are_searched(item):
    assert [hit.kind for hit in find(item, FILLER + textwrap.fill(item.upper(), 20))] == ["copy"]
    assert [hit.kind for hit in find(item, item.replace("15", "16"))] == ["numbers changed"]
    assert not find(item, item[::-1])


def test_one_copy_is_told_apart_among_a_templates_items():
    template = "Ann has {} red pens and {} blue pens in her bag. How many pens does she have?".format
    train = [template(n, 1) for n in range(4000)] + [template(7, 2).lower()]
    hits = find_overlap([template(n, 2) for n in range(400)], (Document("train", text) for text in train))
    assert [hit.kind for hit in hits] == ["numbers changed"] * 7 + ["copy"] + ["numbers changed"] * 392


def test_hits_keep_to_their_own_documents_in_a_batch_and_across_batches():
    items = [" ".join(f"{a}{b}{c}" for c in "abcdefghijklmnopqrst") for a in "abcdefgh" for b in "abcdefgh"]
    texts = [text for item in items for text in ("", FILLER * 20, item[:-12], "Hi.")]
    hits = find_overlap(items, (Document(str(number), text) for number, text in enumerate(texts)))
    assert [(hit.where, hit.excerpt) for hit in hits] == [(str(4 * n + 2), item[:-12]) for n, item in enumerate(items)]
    assert {hit.share for hit in hits} == {10 / 13}


def test_a_phrase_that_one_item_repeats_is_still_its_own():
    refrain = "and the wheels on the old red bus go round and round all day, "
    [hit] = find(refrain * 7 + "Why?", refrain * 2)
    assert (hit.kind, hit.share) == ("partial", 14 / 15)


@pytest.mark.parametrize("ask", ["Solve:\n{}", "Here is a puzzle for you to solve:\n{}\nGive the result alone."])
@pytest.mark.parametrize(
    ("drawing", "other"),
    [
        ("1 _ _ 4\n_ _ 2 _", "_ 1 4 _\n_ 2 _ _"),
        ("1 . . 4\n. . 2 .", ". 1 4 .\n. 2 . ."),
        ("1__4\n___2", "_14_\n2___"),
        ("#####\n#..##\n#####", "#####\n##..#\n#####"),
        ("( [ ( [ {", "( [ ( [ { ("),
        ("■□□■", "□■■□"),
    ],
    ids=range(6),
)
def test_another_drawing_is_no_copy(ask, drawing, other):
    item = ask.format(drawing)
    assert "copy" not in [hit.kind for hit in find(item, ask.format(other))]
    [hit] = find(item, ask.format(other), f"## Puzzles ##\n{item.upper().replace(' ', '  ')}\nGood luck")
    assert (hit.kind, hit.where) == ("copy", "text 1")


def test_a_copy_is_found_wherever_a_chunk_ends(write, monkeypatch):
    monkeypatch.setattr(corpus, "CHUNK_CHARACTERS", 2000)
    monkeypatch.setattr(corpus, "SHARED_CHARACTERS", 800)
    for lines in range(45, 85):
        path = write("book.txt.gz", FILLER * lines + textwrap.fill(ITEM, 30) + "\n" + FILLER * 60)
        [hit] = find_overlap([ITEM], read_corpus(path))
        assert (hit.kind, hit.where) == ("copy", str(path))


def test_memory_is_level_in_the_size_of_the_corpus(write, monkeypatch):
    monkeypatch.setattr(corpus, "CHUNK_CHARACTERS", 8000)
    monkeypatch.setattr(corpus, "SHARED_CHARACTERS", 800)

    def peak(lines):
        path = write("book.txt", FILLER * lines)
        tracemalloc.start()
        find_overlap([ITEM], read_corpus(path))
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(8000) < 1.5 * peak(800)


def test_every_list_of_a_json_object_is_searched(write):
    path = write("a.json", '{"easy": [{"q": "one"}], "hard": [{"q": "two"}, {"q": "three"}]}')
    assert [document.text for document in read_corpus(path)] == ["one", "two", "three"]


def test_a_folder_is_searched_in_every_format(write):
    items = [f"What is {n} * 7?" for n in range(4)]
    write("all/a.jsonl", [{"id": 1}, {"chat": [{"role": "user", "content": items[0]}]}])
    write("all/b.csv", f"{items[1]},7\n")
    write("all/deep/c.parquet", [{"body": items[2]}])
    write("all/picture.png", bytes(range(256)))
    folder = write("all/d.md", f"# Notes\n{items[3]}\n", "utf-16").parent
    places = [hit.where.removeprefix(f"{folder}/") for hit in find_overlap(items, read_corpus(folder))]
    assert places == ["a.jsonl, line 2", "b.csv, row 1", "deep/c.parquet, row 1", "d.md"]


def test_a_file_that_may_hold_text_is_never_passed_over(write):
    write("all/a.txt", "Notes")
    folder = write("all/b.jsonl.zst", bytes(range(256))).parent
    with pytest.raises(UserError, match=r"b\.jsonl\.zst has bytes that are not.*unpack it"):
        list(read_corpus(folder))


@pytest.mark.parametrize(("name", "content"), [("a.txt", " \n"), ("a.jsonl", [{"id": 1}])])
def test_an_empty_corpus_is_an_error(write, name, content):
    with pytest.raises(UserError, match="holds no text"):
        list(read_corpus(write(name, content)))


@pytest.mark.skipif(not GSM8K.is_dir(), reason="needs a local copy of GSM8K")
def test_gsm8k_has_three_near_copies():
    splits = load_splits(str(GSM8K), validation_size=0)
    train = (Document("train", problem.question) for problem in splits.train)
    assert [hit.index for hit in find_overlap([p.question for p in splits.test], train)] == [602, 632, 974]
