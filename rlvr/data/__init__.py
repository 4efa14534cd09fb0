"""Problems and their splits, from a built-in name, the hub, a file, a folder or rows in memory.

A source becomes tables of records (`resolve`), then problems (`layout`, `columns`), then splits
(`sources`, `splitting`, `mixing`). `overlap` finds test items in other splits or in a corpus.
"""

from rlvr.data.corpus import Document, read_corpus
from rlvr.data.layout import Layout
from rlvr.data.mixing import Mix
from rlvr.data.overlap import Overlap, find_overlap
from rlvr.data.rows import Rows
from rlvr.data.sources import BUILT_IN, load_splits, load_test

__all__ = [
    "BUILT_IN",
    "Document",
    "Layout",
    "Mix",
    "Overlap",
    "Rows",
    "find_overlap",
    "load_splits",
    "load_test",
    "read_corpus",
]
