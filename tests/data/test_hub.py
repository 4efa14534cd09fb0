import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from rlvr.data import load_splits, load_test
from rlvr.data.readers import hub
from rlvr.notices import UserError

CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*}
  - {split: test, path: main/test-*}
- config_name: extra
  data_files:
  - {split: test, path: other/part-*}
---
"""


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    hub._load.cache_clear()


@pytest.fixture
def copy(write, sums):
    write("copy/main/train-00000-of-00002.parquet", sums(0, 20))
    write("copy/main/train-00001-of-00002.parquet", sums(20, 40))
    write("copy/main/test-00000-of-00001.parquet", sums(40, 45))
    write("copy/other/part-0.parquet", sums(50, 90))
    return str(write("copy/README.md", CARD).parent)


@pytest.fixture
def endpoint(monkeypatch):
    def point_at(port):
        for name in "huggingface_hub.constants.ENDPOINT", "datasets.config.HF_ENDPOINT":
            monkeypatch.setattr(name, f"http://127.0.0.1:{port}")

    return point_at


def test_a_built_in_name_gives_what_a_local_copy_gives(copy, monkeypatch):
    monkeypatch.setattr("rlvr.data.HUB_NAMES", {"gsm8k": f"{copy}:main"})
    splits = load_splits("gsm8k")
    assert splits == load_splits(copy)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (36, 4, 5)


def test_the_card_says_which_files_a_subset_has(copy):
    assert min(int(problem.answer) for problem in load_test(f"{copy}:extra").test) > 50


def test_hub_rows_know_their_place(copy):
    record = list(hub.hub_records(copy, "main")["train"])[25]
    assert (record.where, record.get("answer")) == (f"{copy}, train, row 26", "26")


def test_a_missing_subset_lists_the_right_ones(copy):
    with pytest.raises(UserError, match=r"extra.*:NAME"):
        hub.hub_records(copy, None)


def test_a_cached_copy_serves_when_the_hub_never_answers(copy, endpoint, monkeypatch, tmp_path):
    named = Path(copy).rename(tmp_path / "OpenSums-500")
    hub.hub_records(str(named), "main")
    (tmp_path / "cache" / "open_sums-500").rename(tmp_path / "cache" / "Someone___open_sums-500")
    monkeypatch.setattr(hub, "PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint(silent.getsockname()[1])
        assert load_splits("Someone/OpenSums-500:main") == load_splits(str(named))


CSV = "question,answer,level\nBond?,007,1\nPrice?,1.10,2\nSodium?,NA,\n"
TYPES = "---\ndataset_info:\n  features:\n" + "".join(
    f"  - {{name: {name}, dtype: {kind}}}\n"
    for name, kind in [("question", "string"), ("answer", "float64"), ("level", "int64")]
)


@pytest.mark.parametrize("card", ["", TYPES + "---\n"], ids=["inferred", "declared"])
def test_a_set_stored_as_csv_is_read_as_written(write, monkeypatch, card):
    import datasets

    write("set/test.csv", CSV)
    folder = str(write("set/README.md", card).parent)
    datasets.load_dataset(folder)  # leaves a copy with inferred types in the cache
    monkeypatch.setattr("rlvr.data.HUB_NAMES", {"gsm8k": folder})
    problems = load_test("gsm8k").test
    assert [problem.answer for problem in problems] == ["007", "1.10", "NA"]
    assert [problem.row["level"] for problem in problems] == [1, 2, None]


def test_so_is_its_cached_copy(write, monkeypatch, tmp_path):
    hub.hub_records(str(write("set/test.csv", CSV).parent), None)
    (cached,) = (tmp_path / "cache").glob("*/set")
    cached.rename(cached.with_name("someone___set"))
    monkeypatch.setattr(hub, "_obstacle", lambda id: "the hub cannot be reached.")
    problems = load_test("someone/set").test
    assert [(each.answer, each.row["level"]) for each in problems] == [("007", 1), ("1.10", 2), ("NA", None)]


def test_a_cached_copy_with_inferred_types_does_not_serve(write, monkeypatch, tmp_path):
    import datasets

    datasets.load_dataset(str(write("set/test.csv", CSV).parent))
    (tmp_path / "cache" / "set").rename(tmp_path / "cache" / "someone___set")
    monkeypatch.setattr(hub, "_obstacle", lambda id: "the hub cannot be reached.")
    with pytest.raises(UserError, match="cannot be reached"):
        load_test("someone/set")


def test_a_set_in_a_code_page_needs_its_encoding(write):
    folder = str(write("set/test.csv", "question,answer\nŁódź?,1\n", "cp1250").parent)
    with pytest.raises(UserError, match="--encoding"):
        hub.hub_records(folder, None)
    assert next(hub.hub_records(folder, None, "cp1250")["test"]).get("question") == "Łódź?"


@pytest.mark.parametrize(
    "files", ["[{split: test}]", "[{path: main/*}]", "{test: a.csv}", "[{split: test, path: 1}]", "["]
)
def test_a_malformed_split_list_is_refused(copy, write, files):
    write("copy/README.md", f"---\nconfigs:\n- config_name: main\n  data_files: {files}\n---\n")
    with pytest.raises(UserError, match=r"README\.md has a malformed list of splits"):
        load_splits(copy)


@pytest.mark.parametrize("card", ["# Sums\n", "---\nconfigs:\n- {config_name: main, data_files: main/*}\n---\n"])
def test_a_card_that_names_no_splits_leaves_them_to_the_files(copy, write, card):
    write("copy/README.md", card)
    assert len(load_splits(copy).test) == 5


def test_a_hub_that_never_answers_gives_the_fix(endpoint, monkeypatch):
    monkeypatch.setattr(hub, "PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint(silent.getsockname()[1])
        with pytest.raises(UserError, match=r"cannot be reached.*--data FOLDER"):
            load_splits("someone/sums")


def test_an_unknown_id_costs_one_request(endpoint):
    requests = []

    class Missing(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Missing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint(server.server_port)
        try:
            with pytest.raises(UserError, match=r"no such file.*no public data set.*--data FOLDER"):
                load_splits("someone/sums:main")
        finally:
            server.shutdown()
    assert requests == ["/api/datasets/someone/sums"]
