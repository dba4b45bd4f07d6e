"""Messages that carry, as data, the arguments and functions that they name.

A Python user passes `sentences=True` where the command's user passes `--sentences`. So
an error, a warning or a piece of advice that the command may show is a `Message`:

>>> error = ValueError(Message("Pass ", Argument("sentences", True), "."))
>>> print(error)
Pass sentences=True.
>>> error.args[0].parts[1].name
'sentences'
"""

import dataclasses
import difflib
from collections.abc import Iterable
from typing import Self


@dataclasses.dataclass(frozen=True)
class Argument:
    """An argument of the user's call.

    Attributes:
        name: Its keyword.
        value: What to pass, or `...` for a value of the user's choice. With `None`,
            the argument is only spoken of.
    """

    name: str
    value: object = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


@dataclasses.dataclass(frozen=True)
class Function:
    """A function of `ssljax` that is also a subcommand."""

    name: str

    def __str__(self) -> str:
        return f"ssljax.{self.name}"


class Message(str):
    """Text for a Python user. Any exception or warning can hold it.

    Formatting it, or adding to it, gives plain text: nest it in another instead.

    Attributes:
        parts: What it was joined from.
    """

    parts: tuple[str | Argument | Function, ...]

    def __new__(cls, *parts: str | Argument | Function) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def join(self, texts: Iterable[str], /) -> "Message":
        """As `str.join` does, but any message among the texts keeps its parts."""
        parts = [part for text in texts for part in (self, text)]
        return Message(*parts[1:])


def did_you_mean(typed: str, names: Iterable[str]) -> str:
    """A question that offers the closest names in any case, or `""` if none is close.

    Examples:
        >>> did_you_mean("LABLE", ["text", "Label"])
        "Did you mean 'Label'?"
    """
    spellings = {name.casefold().strip(): name for name in names}
    near = difflib.get_close_matches(typed[:100].casefold().strip(), spellings)
    offers = " or ".join(repr(spellings[each]) for each in near)
    return offers and f"Did you mean {offers}?"
