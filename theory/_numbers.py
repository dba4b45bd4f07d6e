"""Argument checks and high-precision arithmetic for the bounds, without JAX."""

import contextlib
import decimal
import math
import numbers
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

_GUARD_DIGITS = 60


def real(name: str, value: object) -> Fraction:
    """The exact value of a finite Python, NumPy or JAX number."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(
        value, numbers.Rational | float | Decimal
    ):
        raise TypeError(f"{name} must be one real number, got {value!r}.")
    try:
        return Fraction(value)
    except (ValueError, OverflowError):
        raise ValueError(f"{name} must be finite, got {value}.") from None


def count(name: str, value: object, *, at_least: int) -> int:
    """A whole number. A float such as 1e6 is one."""
    number = real(name, value)
    if number.denominator != 1 or number < at_least:
        raise ValueError(
            f"{name} must be a whole number of at least {at_least}, got {show(number)}."
        )
    return int(number)


def open_unit(name: str, value: object) -> Fraction:
    """A number strictly between 0 and 1."""
    number = real(name, value)
    if not 0 < number < 1:
        raise ValueError(
            f"{name} must be strictly between 0 and 1, got {show(number)}. "
            "Write 5% as 0.05."
        )
    return number


def closed_unit(name: str, value: object) -> float:
    """A number from 0 to 1."""
    number = real(name, value)
    if not 0 <= number <= 1:
        raise ValueError(
            f"{name} must be from 0 to 1, got {show(number)}. Write 5% as 0.05."
        )
    return float(number)


def nonnegative(name: str, value: object) -> Fraction:
    """A number that is at least 0."""
    number = real(name, value)
    if number < 0:
        raise ValueError(f"{name} must be at least 0, got {show(number)}.")
    return number


def divergence(name: str, value: object) -> float:
    """A number that is at least 0, and may be infinite."""
    return math.inf if value == math.inf else float(nonnegative(name, value))


def show(number: Fraction | int) -> str:
    """Text for a number that may have more digits than Python will print."""
    if abs(int(number)) < 10**15:
        return f"{float(number):.15g}"
    return f"{'-' if number < 0 else ''}10^{math.log10(abs(int(number))):.2f}"


class Size:
    """The size of a set, given either as `name` or as `log_<name>`."""

    def __init__(
        self, name: str, size: object, log_size: object, *, at_least: int = 1
    ) -> None:
        if (size is None) == (log_size is None):
            raise TypeError(
                f"Pass exactly one of {name} and log_{name}, its natural logarithm."
            )
        self.exact = None if size is None else count(name, size, at_least=at_least)
        self._log = nonnegative(f"log_{name}", 0 if log_size is None else log_size)

    def log(self) -> Decimal:
        """The natural logarithm, to the current precision."""
        return to_decimal(self._log) if self.exact is None else log(self.exact)

    def exceeds(self, other: "Size") -> bool:
        """Whether it is larger, by more than the rounding of a given logarithm."""
        if self.exact is not None and other.exact is not None:
            return self.exact > other.exact
        with precision():
            return self.log() > other.log() * Decimal("1.000000000000001")

    def __str__(self) -> str:
        return f"exp({show(self._log)})" if self.exact is None else show(self.exact)


@contextlib.contextmanager
def precision(extra_digits: int = 0) -> Iterator[None]:
    """Compute with many digits, whatever decimal settings the caller has made."""
    context = decimal.Context(
        prec=_GUARD_DIGITS + extra_digits,
        rounding=decimal.ROUND_HALF_EVEN,
        Emin=decimal.MIN_EMIN,
        Emax=decimal.MAX_EMAX,
        traps=[decimal.InvalidOperation, decimal.DivisionByZero],
    )
    with decimal.localcontext(context):
        yield


def to_decimal(number: Fraction) -> Decimal:
    """Round to the current precision."""
    return Decimal(number.numerator) / number.denominator


def log(number: Fraction | int) -> Decimal:
    """The natural logarithm to the current precision, in time linear in the digits."""
    if number.denominator != 1:
        return to_decimal(Fraction(number)).ln()
    dropped = max(0, int(number).bit_length() - 4 * decimal.getcontext().prec)
    return Decimal(int(number) >> dropped).ln() + dropped * Decimal(2).ln()


def round_up(bound: Decimal) -> float:
    """The least positive float that is at least `bound`, which keeps it a bound."""
    nearest = float(bound)
    is_below = not nearest or Decimal.from_float(nearest) < bound
    return math.nextafter(nearest, math.inf) if is_below else nearest
