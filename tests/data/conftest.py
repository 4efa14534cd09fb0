import gzip
import json

import pytest


@pytest.fixture
def write(tmp_path):
    """Save text, bytes or a list of rows under a name, in the format that the name implies."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet") and isinstance(content, list):
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
            return path
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        if isinstance(content, str):
            content = content.encode(encoding)
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    return write


@pytest.fixture
def sums():
    return lambda start, stop: [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(start, stop)]
