"""The operations in which each bound is written, and their form for plain numbers.

`_jax_arithmetic` has the other form. Both branches of `where` are computed, so a
formula guards what it divides by.
"""

import abc
import dataclasses
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Generic, Protocol, Self, TypeVar

from theory import _binary_kl, _numbers
from theory._numbers import Condition, Domain


class Real(Protocol):
    """What a `Decimal` and an array have in common."""

    def __add__(self, other: Self | int, /) -> Self: ...
    def __radd__(self, other: int, /) -> Self: ...
    def __sub__(self, other: Self | int, /) -> Self: ...
    def __rsub__(self, other: int, /) -> Self: ...
    def __mul__(self, other: Self | int, /) -> Self: ...
    def __rmul__(self, other: int, /) -> Self: ...
    def __truediv__(self, other: Self | int, /) -> Self: ...
    def __lt__(self, other: Self | int, /) -> Condition: ...
    def __le__(self, other: Self | int, /) -> Condition: ...


N = TypeVar("N", bound=Real)
R = TypeVar("R")


@dataclasses.dataclass(frozen=True)
class Size(Generic[N]):
    """The size of a set: its logarithm, and itself if one plain number gave it."""

    log: N
    exact: Fraction | None = None

    def __str__(self) -> str:
        return f"exp({self.log})" if self.exact is None else _numbers.show(self.exact)


class Arithmetic(abc.ABC, Generic[N]):
    """One call's numbers: how they are checked, combined and returned."""

    slack: N
    """A factor just above 1, by which rounding may have changed an argument."""

    @abc.abstractmethod
    def read(self, name: str, value: object, domain: Domain) -> N:
        """An argument, which must lie in `domain`."""

    @abc.abstractmethod
    def read_size(self, name: str, value: object, domain: Domain) -> Size[N]:
        """Likewise, for one that may be too large for a float."""

    @abc.abstractmethod
    def require(self, condition: Condition, message: Callable[[], str]) -> None:
        """Raise `ValueError` unless it holds; if it is traced, give NaN there."""

    @abc.abstractmethod
    def call(self, function: Callable[[float], object], value: N) -> object:
        """The user's function of one number."""

    @abc.abstractmethod
    def log(self, value: N | int) -> N: ...

    @abc.abstractmethod
    def exp(self, value: N) -> N: ...

    @abc.abstractmethod
    def sqrt(self, value: N) -> N: ...

    @abc.abstractmethod
    def where(self, condition: Condition, yes: N | float, no: N | float) -> N: ...

    @abc.abstractmethod
    def kl_inverse(self, error: N, budget: N) -> N:
        """The largest `p` with `kl(error, p) <= budget`, rounded up."""

    @abc.abstractmethod
    def beta_inverse(self, a: N, b: N, tail: N) -> N:
        """What Beta(a, b) exceeds with probability `tail`, for `a, b >= 1`."""

    @abc.abstractmethod
    def round_up(self, value: N) -> N:
        """A positive value that stays an upper bound when it is made a float."""

    @abc.abstractmethod
    def term(self, value: N) -> float:
        """A term of the result. Type checkers go by that of plain numbers."""

    def finish(self, result: R) -> R:
        """What the caller gets."""
        return result

    def minimum(self, first: N, second: N | int) -> N:
        return self.where(first <= second, first, second)

    def size(
        self,
        name: str,
        size: object,
        log_size: object,
        domain: Domain = _numbers.POSITIVE_COUNT,
    ) -> Size[N]:
        """The size of a set, given either as `name` or as `log_<name>`."""
        if (size is None) == (log_size is None):
            raise TypeError(
                f"Pass exactly one of {name} and log_{name}, its natural logarithm."
            )
        if size is None:
            return Size(self.read(f"log_{name}", log_size, _numbers.NONNEGATIVE))
        return self.read_size(name, size, domain)


class Exact(Arithmetic[Decimal]):
    """Plain numbers of any size, for use under `_numbers.precision`."""

    slack = Decimal("1.000000000000001")

    def read(self, name: str, value: object, domain: Domain) -> Decimal:
        if domain.has_infinity and value == math.inf:
            return Decimal("Infinity")
        return _numbers.to_decimal(domain.check(name, value))

    def read_size(self, name: str, value: object, domain: Domain) -> Size[Decimal]:
        exact = domain.check(name, value)
        return Size(_numbers.log(exact), exact)

    def require(self, condition: Condition, message: Callable[[], str]) -> None:
        if not condition:
            raise ValueError(message())

    def call(self, function: Callable[[float], object], value: Decimal) -> object:
        return function(float(value))

    def log(self, value: Decimal | int) -> Decimal:
        return Decimal(value).ln()

    def exp(self, value: Decimal) -> Decimal:
        return value.exp()

    def sqrt(self, value: Decimal) -> Decimal:
        return value.sqrt()

    def where(
        self, condition: Condition, yes: Decimal | float, no: Decimal | float
    ) -> Decimal:
        return Decimal(yes if condition else no)

    def kl_inverse(self, error: Decimal, budget: Decimal) -> Decimal:
        q, u = _binary_kl.solve(float(error), float(budget))
        return Decimal(min(_binary_kl.bound(math, q, u, sys.float_info.epsilon), 1))

    def beta_inverse(self, a: Decimal, b: Decimal, tail: Decimal) -> Decimal:
        import scipy.special  # Slow to import, for a script that needs one number.

        quantile = scipy.special.betainccinv(float(a), float(b), float(tail))
        if not math.isnan(quantile):
            return Decimal(quantile)
        count = a + b - 1  # So large that Chernoff's bound is as good.
        return self.kl_inverse((a - 1) / count, -tail.ln() / count)

    def round_up(self, value: Decimal) -> Decimal:
        nearest = float(value)
        is_below = not nearest or Decimal(nearest) < value
        return Decimal(math.nextafter(nearest, math.inf) if is_below else nearest)

    def term(self, value: Decimal) -> float:
        return float(value)
