"""A set whose memory doesn't grow with its size."""

import json
import sqlite3


class DiskSet:
    """JSON values in a temporary database, which moves to disk beyond 2 MB."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # any thread may finalize a generator
        self._database.execute("CREATE TABLE members (value TEXT PRIMARY KEY) WITHOUT ROWID")

    def add_new(self, value: object) -> bool:
        """Add `value`, and return whether it was absent."""
        cursor = self._database.execute("INSERT OR IGNORE INTO members VALUES (?)", [json.dumps(value)])
        return bool(cursor.rowcount)

    def close(self) -> None:
        self._database.close()
