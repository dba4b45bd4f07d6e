"""The types of label that JSON lacks, each with its tag and its form as text."""

import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

_MICROSECOND = datetime.timedelta(microseconds=1)


class Scalar(NamedTuple):
    """How values of exactly the type `cls` are written and read."""

    cls: type
    to_text: Callable[[Any], str]
    from_text: Callable[[str], Any]


BY_TAG = {
    "float": Scalar(float, repr, float),
    "bytes": Scalar(bytes, bytes.hex, bytes.fromhex),
    "decimal": Scalar(decimal.Decimal, str, decimal.Decimal),
    "uuid": Scalar(uuid.UUID, str, uuid.UUID),
    "date": Scalar(datetime.date, str, datetime.date.fromisoformat),
    "time": Scalar(datetime.time, str, datetime.time.fromisoformat),
    "datetime": Scalar(datetime.datetime, str, datetime.datetime.fromisoformat),
    "timedelta": Scalar(
        datetime.timedelta,
        lambda span: str(span // _MICROSECOND),
        lambda text: int(text) * _MICROSECOND,
    ),
}
TAG_OF = {scalar.cls: tag for tag, scalar in BY_TAG.items()}

NATIVE = (type(None), bool, int, str)
"""The types that JSON has as they are."""
