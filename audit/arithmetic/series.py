"""`jax.lax.scan` for arrays whose last axis is time."""

import numpy as np


def join(parts):
    return np.concatenate(np.broadcast_arrays(*parts), axis=-1)


def scan(step, state, columns, join=join):
    outputs = []
    for t in range(columns[0].shape[-1]):
        state, output = step(state, [column[..., t : t + 1] for column in columns])
        outputs.append(output)
    return join(outputs)
