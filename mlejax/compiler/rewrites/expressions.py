"""Scalar expressions that know whether they depend on the parameters, on the row, or on both."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax.numpy as jnp
from jax import lax

from mlejax.compiler.graph import Node

_BUILT_IN: dict[str, Any] = {"add": operator.add, "mul": operator.mul, "where": jnp.where}
_MOST_EXPRESSIONS = 3000
"""A larger density would take longer to rewrite and compile than it saves."""
DISCRETE = "discrete "
"""Begins the name of a function whose result is not a float, and so has no derivative."""


class Unsupported(Exception):
    """The density does something that scalar expressions cannot express. The message says what."""


class Expr:
    """`op` is one of:

    - "number", with its value as `detail`.
    - "element", one entry of an array of the graph. `detail` is the node and the index.
    - "add", "mul", "power" (to the integer `detail`), and "where" (the second argument if the first, else the third).
    - "design", a data vector times a parameter vector, and "lookup", a parameter array at an index from the data.
    - "first" and "mean", statistics of a block of rows.
    - the name of any other elementwise function, which `detail` computes.
    """

    __slots__ = ("args", "detail", "moves", "number", "op", "varies")

    def __init__(self, op: str, args: tuple["Expr", ...], detail: Any, moves: bool, varies: bool, number: int) -> None:
        self.op, self.args, self.detail, self.number = op, args, detail, number
        self.moves, self.varies = moves, varies

    @property
    def is_mixed(self) -> bool:
        return self.moves and self.varies

    def equals(self, value: float) -> bool:
        return self.op == "number" and bool(self.detail == value)


Factors = dict[Expr, int]


class Builder:
    """Makes expressions. Equal ones are one object, and products are grouped by what their factors depend on."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Expr] = {}
        self.zero, self.one = self.number(0.0), self.number(1.0)

    def make(self, op: str, args: Iterable[Expr], detail: Any = None, key: Hashable = None, **roles: bool) -> Expr:
        """`key` stands for a `detail` that cannot be compared. `roles` overrides what the arguments imply."""
        args = tuple(args)
        identity = (op, args, key if key is not None else None if callable(detail) else detail)
        if identity not in self._made:
            if len(self._made) > _MOST_EXPRESSIONS:
                raise Unsupported("it has too many operations to unroll")
            moves, varies = any(arg.moves for arg in args), any(arg.varies for arg in args)
            roles = {"moves": moves, "varies": varies, **roles}
            self._made[identity] = Expr(op, args, detail, roles["moves"], roles["varies"], len(self._made))
        return self._made[identity]

    def number(self, value: Any) -> Expr:
        return self.make("number", (), value, key=repr(value))

    def element(self, node: Node, index: tuple[Any, ...], moves: bool, varies: bool) -> Expr:
        return self.make("element", (), (node, index), key=(node, repr(index)), moves=moves, varies=varies)

    def add(self, *terms: Expr) -> Expr:
        return functools.reduce(self._add, terms, self.zero)

    def subtract(self, a: Expr, b: Expr) -> Expr:
        return self.add(a, self.multiply(self.number(-1.0), b))

    def multiply(self, *terms: Expr) -> Expr:
        return self.product({}, 1.0, *terms)

    def power(self, base: Expr, exponent: int) -> Expr:
        scale, factors = self.factors(base)
        if not (scale or exponent > 0):
            raise Unsupported("it divides by zero")
        return self.product({each: n * exponent for each, n in factors.items()}, scale**exponent)

    def where(self, test: Expr, yes: Expr, no: Expr) -> Expr:
        return yes if yes is no else self.make("where", (test, yes, no))

    def factors(self, expr: Expr) -> tuple[float, Factors]:
        """A number and powers of expressions, whose product is `expr`."""
        if expr.op == "number":
            return float(expr.detail), {}
        if expr.op == "power":
            return 1.0, {expr.args[0]: expr.detail}
        if expr.op != "mul":
            return 1.0, {expr: 1}
        (a, left), (b, right) = map(self.factors, expr.args)
        return a * b, _merged(left, right)

    def product(self, factors: Factors, scale: float = 1.0, *more: Expr) -> Expr:
        for each_scale, each in map(self.factors, more):
            scale, factors = scale * each_scale, _merged(factors, each)

        def role(base: Expr) -> int:
            return 0 if base.is_mixed else 1 if base.varies else 2

        ordered = sorted(factors.items(), key=lambda item: (role(item[0]), item[0].number))
        by_role = (group for _, group in itertools.groupby(ordered, lambda item: role(item[0])))
        groups = [[base if n == 1 else self.make("power", [base], n) for base, n in group] for group in by_role]
        # The number joins a part that is computed once, if there is one.
        if scale != 1 or not groups:
            groups += [[]] if not groups or groups[-1][0].is_mixed else []
            groups[-1].append(self.number(scale))
        return self._chain([self._chain(group) for group in groups])

    def _chain(self, factors: list[Expr]) -> Expr:
        return functools.reduce(lambda a, b: self.make("mul", (a, b)), factors)

    def _add(self, a: Expr, b: Expr) -> Expr:
        if a.equals(0) or b.equals(0):
            return b if a.equals(0) else a
        # Gather what depends on the parameters alone. A difference from the data is left as it is, or it would cancel.
        (own_a, rest_a), (own_b, rest_b) = self._offset(a), self._offset(b)
        if own_a.moves and own_b.moves and (a.varies or b.varies):
            return self._add(self._add(own_a, own_b), self._add(rest_a, rest_b))
        return self.make("add", sorted((a, b), key=lambda each: (each.varies, each.number)))

    def _offset(self, expr: Expr) -> tuple[Expr, Expr]:
        if not expr.varies:
            return expr, self.zero
        if expr.op == "add" and not expr.args[0].varies and expr.args[1].is_mixed:
            return expr.args[0], expr.args[1]
        if expr.op == "mul" and expr.args[1].op == "number" and (parts := self._offset(expr.args[0]))[0].moves:
            return self.multiply(parts[0], expr.args[1]), self.multiply(parts[1], expr.args[1])
        return self.zero, expr


def _merged(a: Factors, b: Factors) -> Factors:
    return {base: n for base in {**a, **b} if (n := a.get(base, 0) + b.get(base, 0))}


def ordered(roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """The expressions that `roots` need, each after its arguments, not looking inside those that `stop` marks."""
    found, pending = set(), list(roots)
    while pending:
        if (expr := pending.pop()) not in found:
            found.add(expr)
            pending += () if stop(expr) else expr.args
    return sorted(found, key=operator.attrgetter("number"))


def compute(expr: Expr, *args: Any) -> Any:
    """The value of an elementwise expression, given those of its arguments."""
    if expr.op == "number":
        return expr.detail
    if expr.op == "power":
        return lax.integer_pow(args[0] if expr.detail > 0 else 1 / args[0], abs(expr.detail))
    return _BUILT_IN.get(expr.op, expr.detail)(*args)
