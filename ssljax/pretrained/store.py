"""Vectors that were made before, so that nothing is encoded twice.

A store is only a shortcut. If its file is locked, full or read-only it is passed over,
and if that is damaged it starts afresh.
"""

import contextlib
import contextvars
import hashlib
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

_MOST_BYTES = 2**30
_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, checksum INT, value BLOB);
    CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, size INT, time INT);
"""
# Of one run's, the first stay. Else a run too large for it would find none next time.
_SURPLUS = """
    SELECT key FROM (
        SELECT key, sum(size) OVER (ORDER BY time DESC, rowid) AS total FROM uses
    ) WHERE total > ?
"""
_PAGE = 1024  # A row wastes half of one.

_current: contextvars.ContextVar["Store | None"] = contextvars.ContextVar(
    "store", default=None
)


class Store:
    """Keeps the arrays that were used last, under hashes of what they were made from.

    Args:
        path: Its file, in a folder that only the user may open; `None` for memory.
        most_bytes: About how large it gets.
    """

    def __init__(self, path: Path | None, most_bytes: int = _MOST_BYTES) -> None:
        self._path, self._most_bytes = path, most_bytes
        self._connection: sqlite3.Connection | None = None
        self._lock, self._time = threading.Lock(), time.time_ns()

    def __del__(self) -> None:
        self._close()

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those that it has."""
        found, query = {}, "SELECT checksum, value FROM vectors WHERE key = ?"
        with self._forgiving(), self._open() as database:
            for key in keys:
                for checksum, value in database.execute(query, [key]):
                    if zlib.crc32(key + value) == checksum:
                        found[key] = value
            uses = ((self._time, key) for key in found)
            database.executemany("UPDATE uses SET time = ? WHERE key = ?", uses)
        return found

    def put(self, values: dict[bytes, bytes]) -> None:
        """Add them, and drop what was used longest ago."""
        rows = ((key, zlib.crc32(key + value), value) for key, value in values.items())
        uses = ((key, len(v) + _PAGE, self._time) for key, v in values.items())
        with self._forgiving(), self._open() as database:
            database.executemany("REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            database.executemany("REPLACE INTO uses VALUES (?, ?, ?)", uses)
            dropped = database.execute(_SURPLUS, [self._most_bytes]).fetchall()
            for table in "vectors", "uses":
                database.executemany(f"DELETE FROM {table} WHERE key = ?", dropped)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, every pretrained encoder goes through it."""
        token, self._time = _current.set(self), time.time_ns()
        try:
            yield
        finally:
            _current.reset(token)
            self._close()

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._path is not None:
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._path.parent.chmod(0o700)
                self._path.touch(0o600)
            place = self._path or ":memory:"
            self._connection = sqlite3.connect(place, check_same_thread=False)
            self._connection.executescript(f"PRAGMA page_size = {_PAGE}; {_SCHEMA}")
        return self._connection

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        with self._lock, contextlib.suppress(OSError):
            try:
                yield
            except sqlite3.OperationalError:
                self._close()
            except sqlite3.DatabaseError:
                self._close()
                if self._path is not None:
                    self._path.unlink()


def remembered(
    maker: str,
    inputs: Sequence[bytes],
    make: Callable[[list[int]], Sequence[np.ndarray] | np.ndarray],
    dtype: type[np.floating] = np.float32,
    otherwise: Store | None = None,
) -> list[np.ndarray]:
    """A flat array for each input, of which each distinct one is made at most once.

    Args:
        maker: All else that the arrays depend on.
        inputs: What tells them apart.
        make: Makes those at some positions.
        dtype: In which they are kept.
        otherwise: The store to use if none is `in_use`.
    """
    prefix, store = hashlib.sha256(maker.encode()).digest(), _current.get() or otherwise
    keys = [hashlib.sha256(prefix + each).digest() for each in inputs]
    places = {key: place for place, key in enumerate(keys)}
    found = {} if store is None else store.get(list(places))
    if missing := [key for key in places if key not in found]:
        arrays = make([places[key] for key in missing])
        made = {
            k: a.astype(dtype).tobytes() for k, a in zip(missing, arrays, strict=True)
        }
        found |= made
        if store is not None:
            store.put(made)
    return [np.frombuffer(found[key], dtype) for key in keys]
