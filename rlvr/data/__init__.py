"""Problems and their splits, from a built-in name, the hub, a file, a folder or rows in memory.

A source becomes tables of records (`resolve`), then problems (`columns`, `decimals`), then splits
(`sources`, `splitting`). `overlap` finds test items in other splits or in a corpus.
"""

from rlvr.data.columns import Layout
from rlvr.data.corpus import Document, read_corpus
from rlvr.data.overlap import Overlap, find_overlap
from rlvr.data.rows import Rows
from rlvr.data.sources import BUILT_IN, load_splits, load_test

__all__ = [
    "BUILT_IN",
    "Document",
    "Layout",
    "Overlap",
    "Rows",
    "find_overlap",
    "load_splits",
    "load_test",
    "read_corpus",
]
