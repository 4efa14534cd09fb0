"""Text-to-SQL. Each row has its schema in the system turn, and a query is right if it returns the gold query's rows."""

import re
import sqlite3
from collections import Counter
from contextlib import closing


def same_rows(completion: str, gold: str, setup: str) -> bool:
    query = re.search(r"(?is)\bselect\b.*?(?=;|```|\n\n|$)", completion)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(setup)
        wanted = Counter(database.execute(gold))
        database.set_progress_handler(lambda: True, 1_000_000)  # ends a query that would run for ever
        try:
            return query is not None and Counter(database.execute(query[0])) == wanted
        except sqlite3.Error:
            return False
