"""Take sums out of the loop: a term f(parameters) g(row) needs only the sum of g."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp

from mlejax.compiler.rewrites.algebra import Algebra
from mlejax.compiler.rewrites.expressions import Expr, ordered

_HIGHEST_POWER = 4
_MOST_CASES = 12


class Split(NamedTuple):
    """The density of a row is the sum of `coefficient * statistic` over the pairs, plus `rest`.

    A coefficient does not depend on the row, and a statistic does not depend on the parameters.
    """

    pairs: dict[Expr, Expr]
    rest: Expr


class _Product(NamedTuple):
    """`value` in the rows that pass `mask`, which depends on the data alone, and 0 in the others."""

    mask: tuple[tuple[Expr, bool], ...]
    value: Expr


def split(algebra: Algebra, density: Expr) -> Split:
    pairs: dict[Expr, Expr] = {}
    rests: dict[tuple[tuple[Expr, bool], ...], Expr] = {}
    for term in _terms(algebra, _Product((), density), _MOST_CASES):
        if _is_separable(algebra, term.value):
            scale, factors = algebra.factors(term.value)
            moving = {base: n for base, n in factors.items() if base.moves}
            statistic = algebra.product({base: n for base, n in factors.items() if base not in moving}, scale)
            coefficient = algebra.product(moving)
            pairs[coefficient] = algebra.add(
                pairs.get(coefficient, algebra.zero), _masked(algebra, term.mask, statistic)
            )
        else:
            rests[term.mask] = algebra.add(rests.get(term.mask, algebra.zero), term.value)
    return Split(pairs, algebra.add(*(_masked(algebra, mask, rest) for mask, rest in rests.items())))


def _is_separable(algebra: Algebra, value: Expr) -> bool:
    return not any(base.is_mixed for base in algebra.factors(value)[1])


def _masked(algebra: Algebra, mask: tuple[tuple[Expr, bool], ...], value: Expr) -> Expr:
    for test, wanted in mask:
        value = algebra.where(test, *((value, algebra.zero) if wanted else (algebra.zero, value)))
    return value


def _terms(algebra: Algebra, term: _Product, cases: int) -> Iterator[_Product]:
    """Terms that add up to `term`, as many of them separable as can be."""
    mask, value = term
    scale, factors = algebra.factors(value)
    mixed = [base for base in factors if base.is_mixed]
    if len(mixed) == 1:
        (base,), outer = mixed, algebra.product({b: n for b, n in factors.items() if not b.is_mixed}, scale)
        if base.op == "add" and (parts := _expanded(algebra, base, factors[base], outer, mask)):
            for part in parts:
                yield from _terms(algebra, _Product(mask, algebra.multiply(outer, part)), cases)
            return
        if base.op == "where" and factors[base] == 1:
            test, yes, no = base.args
            if not test.moves:
                for wanted, branch in ((True, yes), (False, no)):
                    branch = algebra.substitute(algebra.multiply(outer, branch), {test: algebra.number(wanted)})
                    yield from _terms(algebra, _Product((*mask, (test, wanted)), branch), cases)
                return
            if not test.varies and not (yes.varies and no.varies):
                # A guard on the parameters adds its NaN or infinity to the total.
                guard = algebra.where(test, *(algebra.zero if branch.varies else branch for branch in (yes, no)))
                other = no if yes.varies else yes
                if other.op == "number" and not math.isfinite(other.detail):
                    yield _Product(mask, algebra.multiply(outer, guard))
                    yield from _terms(
                        algebra, _Product(mask, algebra.multiply(outer, yes if yes.varies else no)), cases
                    )
                    return
    yield from _by_cases(algebra, term, cases) if mixed and cases else [term]


def _expanded(algebra: Algebra, base: Expr, power: int, outer: Expr, mask: tuple[tuple[Expr, bool], ...]) -> list[Expr]:
    """The parts of a power of a sum, or none if it is better left whole."""
    own, data = base.args
    if own.varies or data.moves or not 0 < power <= _HIGHEST_POWER:
        return list(base.args) if power == 1 else []
    # (x - mu)^2 expanded about 0 would cancel. About the mean of x, weighted as the sum is, it does not.
    weight = algebra.product({b: n for b, n in algebra.factors(outer)[1].items() if b.varies})
    mean = algebra.make("mean", [data, _masked(algebra, mask, algebra.apply("abs", [weight], jnp.abs))], varies=False)
    centred, offset = algebra.subtract(data, mean), algebra.make("add", [own, mean])
    return [
        algebra.product({}, math.comb(power, k), algebra.power(centred, k), algebra.power(offset, power - k))
        for k in range(power + 1)
    ]


def _by_cases(algebra: Algebra, term: _Product, cases: int) -> list[_Product]:
    """Settle a test on the data that lies deep inside a term, if that makes all of the term separable."""
    inside = ordered([term.value], lambda expr: not expr.is_mixed)
    tests = dict.fromkeys(e.args[0] for e in inside if e.op == "where" and e.is_mixed and not e.args[0].moves)
    if not 0 < len(tests) <= min(cases, 7):
        return [term]
    test = next(reversed(tests))
    parts: list[_Product] = []
    for wanted in (True, False):
        case = _Product((*term.mask, (test, wanted)), algebra.substitute(term.value, {test: algebra.number(wanted)}))
        parts += _terms(algebra, case, cases - 1)
        if not all(_is_separable(algebra, part.value) for part in parts):
            return [term]
    return parts
