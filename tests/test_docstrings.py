"""Every public name has a docstring with an example, and the examples give what they show."""

import doctest
import functools
import inspect
from types import FunctionType

import jax
import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from jax.scipy import stats

import mlejax as ml

FIELDS = (property, functools.cached_property)


def public_objects():
    """Each exported function and class, and each public member, under the class that first has it."""
    seen = set()
    for module in (ml, ml.models, ml.processes, ml.special):
        for name in module.__all__:
            if inspect.ismodule(thing := getattr(module, name)):
                continue
            yield f"{module.__name__}.{name}", thing
            for base in thing.__mro__ if inspect.isclass(thing) else ():
                for key, member in vars(base).items() if base.__module__.startswith("mlejax") else ():
                    is_member = isinstance(member, (FunctionType, classmethod, *FIELDS)) and not key.startswith("_")
                    if is_member and member is inspect.getattr_static(thing, key) and member not in seen:
                        seen.add(member)
                        yield f"{module.__name__}.{name}.{key}", member


PUBLIC = dict(public_objects())


def test_every_field_says_what_it_is():
    fields = {name: thing for name, thing in PUBLIC.items() if isinstance(thing, FIELDS)}
    assert "mlejax.Fit.stderr" in fields
    assert [name for name, field in fields.items() if not field.__doc__] == []


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if not isinstance(thing, FIELDS)])
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"ml": ml, "np": np, "jax": jax, "jnp": jnp, "stats": stats}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", names, name, None, None)
    assert test.examples, f"{name} has no example"
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed = runner.run(test, out=report.append).failed
    plt.close("all")
    assert not failed, "".join(report)
