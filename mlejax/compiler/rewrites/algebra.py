"""Identities that move logarithms and powers out of the part that depends on both parameters and data."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp

from mlejax.compiler.rewrites.expressions import Builder, Expr, Factors, ordered


class Algebra(Builder):
    """`functions` computes each named function. The methods below are tried first for the function of their name."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__()
        self._functions = functions

    def apply(self, name: str, args: list[Expr], otherwise: Callable[..., Any] | None = None, key: Any = None) -> Expr:
        identity = getattr(self, f"_{name}_identity", None)
        simpler = identity(*args) if identity and any(arg.moves for arg in args) else None
        return simpler or self.make(name, args, self._functions.get(name, otherwise), key)

    def substitute(self, root: Expr, replacements: dict[Expr, Expr]) -> Expr:
        """`root` with some of its parts replaced, simplified again."""
        new = dict(replacements)
        for expr in ordered([root], lambda each: not each.is_mixed or each in replacements):
            if expr not in new:
                args = [new.get(arg, arg) for arg in expr.args]
                new[expr] = expr if args == list(expr.args) else self._rebuilt(expr, args)
        return new[root]

    def _rebuilt(self, expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "power":
            return self.power(args[0], expr.detail)
        if expr.op == "where" and args[0].op == "number":
            return args[1] if args[0].detail else args[2]
        methods: dict[str, Callable[..., Expr]] = {"add": self.add, "mul": self.multiply, "where": self.where}
        return methods[expr.op](*args) if expr.op in methods else self.apply(expr.op, args, expr.detail, expr.detail)

    def _log_identity(self, x: Expr) -> Expr | None:
        scale, factors = self.factors(x)
        known = {base: log for base in factors if (log := self._known_log(base))}
        rest: Factors = {base: n for base, n in factors.items() if base not in known}
        if known:
            logs = [self.multiply(self.number(float(factors[base])), log) for base, log in known.items()]
            remainder = self.product(rest, scale)
            return self.add(*logs, self.zero if remainder is self.one else self.apply("log", [remainder], jnp.log))
        if not x.is_mixed or scale <= 0 or any(base.is_mixed for base in factors):
            return None
        # Both logarithms are taken relative to one row, so that they do not cancel when the data are far from 1.
        data = self.product({base: n for base, n in factors.items() if base.varies})
        typical = self.make("first", [data], varies=False)
        relative = self.multiply(data, self.power(typical, -1))
        parts = relative, self.multiply(x, self.power(relative, -1))
        return self.add(*(self.apply("log", [part], jnp.log) for part in parts))

    def _known_log(self, base: Expr) -> Expr | None:
        if base.op == "exp":
            return base.args[0]
        if base.op == "logistic":
            return self._minus(self.apply("softplus", [self._minus(base.args[0])]))
        if base.op == "add" and base.args[0].equals(1):
            return self._log1p_identity(base.args[1])
        return None

    def _log1p_identity(self, x: Expr) -> Expr | None:
        if x.op == "exp":
            return self.apply("softplus", [x.args[0]])
        if self._minus(x).op == "logistic":
            return self._minus(self.apply("softplus", [self._minus(x).args[0]]))
        return None

    def _xlogy_identity(self, x: Expr, y: Expr) -> Expr:
        return self.multiply(x, self.apply("log", [y], jnp.log))

    def _xlog1py_identity(self, x: Expr, y: Expr) -> Expr:
        return self.multiply(x, self.apply("log1p", [y], jnp.log1p))

    def _pow_identity(self, x: Expr, y: Expr) -> Expr:
        if y.op == "number" and float(y.detail).is_integer() and abs(y.detail) < 64:
            return self.power(x, int(y.detail))
        return self.apply("exp", [self.multiply(y, self.apply("log", [x], jnp.log))], jnp.exp)

    def _times_log_identity(self, x: Expr, log: Expr) -> Expr:
        return self.multiply(x, log)

    def _spared_identity(self, factor: Expr, x: Expr, pole: Expr) -> Expr:
        return x

    def _log_power_identity(self, x: Expr, y: Expr) -> Expr:
        return self._xlogy_identity(y, x)

    def _sign_of_power_identity(self, x: Expr, y: Expr) -> Expr:
        return self.one

    def _log1p_power_identity(self, x: Expr, y: Expr) -> Expr:
        return self.apply("softplus", [self._xlogy_identity(y, x)])

    def _power1p_identity(self, x: Expr, y: Expr) -> Expr:
        return self.apply("exp", [self._xlog1py_identity(y, x)], jnp.exp)

    def _domain_identity(self, x: Expr) -> Expr:
        # A result is confirmed on the plain path, which has the check.
        return self.zero

    def _logaddexp_identity(self, x: Expr, y: Expr) -> Expr | None:
        return self.apply("softplus", [self.add(x, y)]) if x.equals(0) or y.equals(0) else None

    def _betaln_identity(self, a: Expr, b: Expr) -> Expr | None:
        if a.moves and b.moves:
            return None
        moving, spec = (a, b) if a.moves else (b, a)
        return self.subtract(self.apply("lgamma", [spec]), self.apply("lgamma_rise", [moving, spec]))

    def _minus(self, x: Expr) -> Expr:
        return self.multiply(self.number(-1.0), x)
