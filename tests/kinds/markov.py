"""A toy kind of likelihood, to show what a new one takes: this file, and its constructor.

Each row depends on the one before it, and the first is taken as given.
"""

import jax

import mlejax as ml
from mlejax.compiler.tracing import one_number, trace_density
from mlejax.data.arrangements import AsWholes
from mlejax.kinds.protocol import Kind


class Markov(Kind):
    arrangement = AsWholes()

    def __init__(self, transition):
        self.logpdf = transition

    def trace(self, schema, datasets):
        def total(params, series, _):
            steps = jax.vmap(lambda before, now: one_number(self.logpdf(params, before, now), "The transition"))
            return [steps(series[:-1], series[1:]).sum()]

        return trace_density(total, schema, datasets)._replace(terms=datasets.sources[0].shape[0] - 1)

    def observations(self, datasets, traced):
        return traced.terms * datasets.lengths

    def supports(self, part):
        return {"scores", "log_densities"}


def markov(transition, params):
    return ml.Model._of(Markov(transition), params)
