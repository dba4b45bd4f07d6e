"""What the command remembers of each file that it wrote, to know it when untouched.

A receipt is an extended attribute of the file, and so moves with it. Where the system
has none, it lies in the user's state folder. Losing one only makes the command warier.
"""

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import IO, NamedTuple

import platformdirs

_ATTRIBUTE = "user.ssljax.receipt"


class Receipt(NamedTuple):
    """Of one output.

    Attributes:
        digest: Of its bytes.
        answers: A digest of the model's answers in it.
        origin: The file whose labels it copies, if it has any.
    """

    digest: str
    answers: str
    origin: str


def digest_of(file: IO[bytes]) -> str:
    """Of all its bytes."""
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(2**20):
        digest.update(block)
    return digest.hexdigest()


def keep(path: Path, receipt: Receipt) -> None:
    """If it can be kept anywhere."""
    text = json.dumps(receipt).encode()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.setxattr(path, _ATTRIBUTE, text)
            return
    with contextlib.suppress(OSError):
        _apart(path).parent.mkdir(parents=True, exist_ok=True)
        _apart(path).write_bytes(text)


def find(path: Path) -> Receipt | None:
    """That of the last output at this place, which may have changed since."""
    with contextlib.suppress(OSError, TypeError, ValueError):
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                return Receipt(*json.loads(os.getxattr(path, _ATTRIBUTE)))
        return Receipt(*json.loads(_apart(path).read_bytes()))
    return None


def _apart(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return platformdirs.user_state_path("ssljax") / "receipts" / name
