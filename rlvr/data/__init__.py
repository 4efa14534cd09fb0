"""Problems and their splits, from a built-in name, the hub, a file or a folder.

Bytes become text (`text`), then records (`formats`, `hub`), then problems (`columns`, `decimals`), then
splits (`sources`, `splitting`). `overlap` finds test items in other splits or in a corpus.
"""

from rlvr.data.columns import Layout
from rlvr.data.corpus import Document, read_corpus
from rlvr.data.csv_records import csv_rows
from rlvr.data.formats import read_records
from rlvr.data.hub import hub_records
from rlvr.data.overlap import Overlap, find_overlap
from rlvr.data.sources import load_splits, load_test
from rlvr.data.text import open_text

__all__ = [
    "Document",
    "Layout",
    "Overlap",
    "csv_rows",
    "find_overlap",
    "hub_records",
    "load_splits",
    "load_test",
    "open_text",
    "read_corpus",
    "read_records",
]
