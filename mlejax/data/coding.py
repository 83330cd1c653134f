"""R-style formulas, by formulaic. What a formula learns from some rows is a value, which codes any others alike."""

import ast
import copy
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from mlejax.base import limits
from mlejax.base.callers import users_frame
from mlejax.base.wording import listing

_PROBED_ROWS = 20


class Coding(NamedTuple):
    """`variables` are the table's columns that the formula knew, and `columns` those of its design.

    `levels` and `state` are what each factor and each transform learned. They code other rows only if the formula works
    `by_row`, as `lag(x)` and `I(x - x.mean())` do not.
    """

    formula: str
    variables: tuple[str, ...]
    columns: tuple[str, ...]
    levels: dict[str, list[Any]]
    state: dict[str, Any]
    by_row: bool


Codings = Mapping[str, Coding]
"""By the key of each design."""


class Factor(NamedTuple):
    """One expression in a formula, and the names that it reads."""

    text: str
    names: frozenset[str]
    is_column: bool

    @property
    def makes_levels(self) -> bool:
        return self.text.startswith("C(")


@dataclass(frozen=True)
class Design:
    """One side of a formula. `context` has the user's own functions and constants that it names."""

    formula: str
    side: Literal["lhs", "rhs"]
    context: Mapping[str, Any] = field(compare=False)

    def terms(self, columns: Sequence[str]) -> Any:
        """`columns` are what a dot stands for."""
        import formulaic

        with self._explaining():
            parsed = formulaic.Formula(self.formula, _context={"__formulaic_variables_available__": list(columns)})
            terms = getattr(parsed, self.side, parsed)
            if not isinstance(terms, formulaic.SimpleFormula):
                raise ValueError("it has several parts. For a random effect, use ml.Model.mixed.")
            return terms

    def factors(self, columns: Sequence[str]) -> list[list[Factor]]:
        """For each term."""
        terms = [[each for each in term.factors if each.eval_method.value != "literal"] for term in self.terms(columns)]
        factors = [[_factor(each.expr, each.eval_method.value == "lookup") for each in term] for term in terms]
        if unknown := [f.text for term in factors for f in term if f.is_column and f.text not in columns]:
            raise ValueError(
                f"The formula {self.formula!r} needs {unknown[0]!r}, but the columns are {listing(columns)}."
            )
        return factors

    def learn(self, table: Any, columns: Sequence[str]) -> tuple[np.ndarray, Coding]:
        """The design of a pandas frame without gaps, and its coding."""
        factors = self.factors(columns)
        self._refuse_too_wide(table, factors)
        matrix, spec = self._evaluated(table, columns, {}, {})
        levels = {text: list(own["categories"]) for text, (_, own) in spec.encoder_state.items() if "categories" in own}
        coding = Coding(self.formula, tuple(columns), tuple(spec.column_names), levels, spec.transform_state, True)
        computed = any(not factor.is_column for term in factors for factor in term)
        return matrix, coding._replace(by_row=not computed or self._is_by_row(table, matrix, coding))

    def apply(self, table: Any, coding: Coding) -> np.ndarray:
        table = table.astype(dict.fromkeys(coding.levels.keys() & set(table.columns), "category"))
        matrix, spec = self._evaluated(table, coding.variables, coding.levels, coding.state)
        if tuple(spec.column_names) != coding.columns:
            raise ValueError(
                f"On these rows the formula {self.formula!r} gives the columns {listing(spec.column_names)}, where the "
                f"fit had {listing(coding.columns)}. Check that numbers have not become text."
            )
        return matrix

    def _evaluated(self, table: Any, columns: Sequence[str], levels: Any, state: Any) -> tuple[np.ndarray, Any]:
        """A row for which a transform has no value is NaN."""
        import formulaic
        from formulaic.parser.types import Factor as Parsed
        from formulaic.transforms import TRANSFORMS

        # An array of the user's with an entry for each row would be matched by position.
        shapes = {name: getattr(value, "shape", None) for name, value in self.context.items() if name not in TRANSFORMS}
        context = {name: self.context[name] for name, shape in shapes.items() if shape != (len(table),)}
        spec = formulaic.ModelSpec(
            formula=self.terms(columns),
            output="numpy",
            transform_state=copy.deepcopy(state),
            encoder_state={text: (Parsed.Kind.CATEGORICAL, {"categories": own}) for text, own in levels.items()},
        )
        undefined: set[int] = set()
        with self._explaining():
            defined = spec.get_model_matrix(table, context | {"offset": _itself}, drop_rows=undefined)
            matrix = np.asarray(defined, np.float64)
        if undefined:
            known, matrix = matrix, np.full((len(table), matrix.shape[1]), np.nan)
            matrix[np.delete(np.arange(len(table)), list(undefined))] = known
        return matrix, defined.model_spec

    def _is_by_row(self, table: Any, matrix: np.ndarray, coding: Coding) -> bool:
        """Whether the rows at either extreme are coded in the same way when they are on their own."""
        order, count = np.argsort(np.nansum(matrix, 1), kind="stable"), min(_PROBED_ROWS, (len(matrix) + 1) // 2)
        try:
            return all(
                np.allclose(self.apply(table.iloc[rows], coding), matrix[rows], 1e-9, 1e-12, equal_nan=True)
                for rows in (order[:count], order[-count:])
            )
        except ValueError:
            return False

    def _refuse_too_wide(self, table: Any, terms: list[list[Factor]]) -> None:
        def columns_made(factor: Factor) -> int:
            names = factor.names & set(table.columns)
            has_levels = factor.makes_levels or (factor.is_column and table[factor.text].dtype.kind == "O")
            return int(table[min(names)].nunique()) if has_levels and len(names) == 1 else 1

        for term in terms:
            if (width := math.prod(map(columns_made, term))) > limits.MOST_PARAMETERS_WITH_HESSIAN:
                raise ValueError(
                    f"{':'.join(factor.text for factor in term)} has {width:,} levels, and a design is limited to "
                    f"{limits.MOST_PARAMETERS_WITH_HESSIAN:,} columns. If it holds numbers as text, convert it. If it "
                    "names groups, use ml.Model.mixed."
                )
            limits.check_results(f"The design of {self.formula!r}", width * len(table))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from formulaic import errors

        try:
            with warnings.catch_warnings(action="error", category=errors.DataMismatchWarning):
                yield
        except errors.DataMismatchWarning as warning:
            levels = re.sub(r".*?{(.*)}.*", r"\1", str(warning))
            raise ValueError(f"The coding of {self.formula!r} has no level {levels}. Leave those rows out.") from None
        except (errors.FormulaicError, ValueError, TypeError, SyntaxError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"The formula {self.formula!r} cannot be applied to these data: {reason}") from None


def response_of(formula: str) -> tuple[str, bool]:
    """The name that a formula's response has in the row, and whether that is a column rather than an expression.

    Examples:
        >>> ml.response_of("y ~ age"), ml.response_of("log(y) ~ age")
        (('y', True), ('log(y)', False))
    """
    left = formula.partition("~")[0].strip()
    quoted = left.startswith("`") and left.endswith("`") and left.count("`") == 2
    return (left[1:-1], True) if quoted else (left, left.replace(".", "_").isidentifier())


def read_designs(formulas: Any) -> dict[str, Design]:
    """A left side that is an expression becomes a column too, named by its text."""
    if not (isinstance(formulas, Mapping) and all(isinstance(text, str) for text in formulas.values())):
        raise TypeError('designs= must be a dict of names and formulas, such as {"x": "age + site"}.')
    _, caller = users_frame()
    visible, designs = {**caller.f_globals, **caller.f_locals}, {}
    for key, formula in formulas.items():
        context = {name: visible[name] for name in re.findall(r"\w+", formula) if name in visible}
        designs[key] = Design(formula, "rhs", context)
        response, is_plain = response_of(formula)
        if re.fullmatch(r"[^~(]*(\([^~]*\)[^~(]*)?~.*", formula, re.DOTALL) and response and not is_plain:
            designs[response] = Design(formula, "lhs", context)
    return designs


def _factor(text: str, is_column: bool) -> Factor:
    if is_column:
        return Factor(text, frozenset([text]), True)
    nodes = list(ast.walk(ast.parse(re.sub(r"`([^`]*)`", lambda name: f"Q({name[1]!r})", text))))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    quoted = [call.args[0] for call in calls if getattr(call.func, "id", None) == "Q" and call.args]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and all(node is not c.func for c in calls)}
    return Factor(
        text, frozenset(names | {str(node.value) for node in quoted if isinstance(node, ast.Constant)}), False
    )


def _itself(values: Any) -> Any:
    return values
