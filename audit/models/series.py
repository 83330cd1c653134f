"""Short time series, often of pure noise."""

import numpy as np

from audit.case import Case, Formula, interval, positive


def garch_terms(xp, p, data):
    y = data["y"]
    first = xp.mean((y - xp.mean(y)) ** 2)
    h = xp.scan(lambda h, x: (p["w"] + p["a"] * x[0] + p["b"] * h, h), first, (y * y,))
    return -0.5 * (xp.log(2 * xp.pi * h) + y * y / h)


def draw_returns(rng):
    w, a, b = [(1, 0, 0), (0.05, 0.05, 0.9), (0.2, 0.4, 0.4)][rng.integers(3)]
    y, h = rng.normal(size=60), 1.0
    for t in range(60):
        y[t] *= np.sqrt(h)
        h = w + a * y[t] ** 2 + b * h
    return {"y": y}


garch = Case(
    "garch",
    Formula(garch_terms, {"w": positive(0.1), "a": interval(0.1), "b": interval(0.8)}),
    draw_returns,
    joint=True,
)


def learner_terms(xp, p, data):
    def step(q, trial):
        left, right, reward = trial
        return (q[0] + left * (reward - q[0]), q[1] + right * (reward - q[1])), q[1] - q[0]

    choice = data["choice"]
    lead = xp.scan(step, (0 * p["alpha"],) * 2, (p["alpha"] * (1 - choice), p["alpha"] * choice, data["reward"]))
    return -xp.log(1 + xp.exp(p["beta"] * lead * (1 - 2 * choice)))


def learner_spelling(xp, p, data):
    def step(q, trial):
        choice, reward = trial
        return q.at[choice].add(p["alpha"] * (reward - q[choice])), xp.jax.nn.log_softmax(p["beta"] * q)[choice]

    return xp.scan(step, xp.jax.numpy.zeros(2), (data["choice"], data["reward"]))


def draw_learner(rng):
    beta, q, choice, reward = rng.choice([0, 0, 4]), np.zeros(2), np.zeros(50, int), np.zeros(50)
    for t in range(50):
        choice[t] = rng.logistic() < beta * (q[1] - q[0])
        reward[t] = rng.random() < (0.35, 0.65)[choice[t]]
        q[choice[t]] += 0.3 * (reward[t] - q[choice[t]])
    return {"choice": choice, "reward": reward}


learners = Case(
    "learners",
    Formula(learner_terms, {"alpha": interval(0.3), "beta": positive(2.0)}),
    draw_learner,
    joint=True,
    spelling=learner_spelling,
)


def local_level_terms(xp, p, data):
    """The Kalman filter, from a vague prior."""
    noise, drift = p["noise"] ** 2, p["drift"] ** 2

    def step(state, row):
        level, variance = state
        error, total = row[0] - level, variance + noise
        gain = variance / total
        return (level + gain * error, variance * (1 - gain) + drift), xp.log(total) + error**2 / total

    return -0.5 * (xp.log(2 * xp.pi) + xp.scan(step, (0 * noise, 0 * noise + 1e4), (data["y"],)))


def draw_levels(rng):
    noise, drift = [(1, 0), (1, 0.1), (1, 1), (0, 1)][rng.integers(4)]
    return {"y": 20 + drift * rng.normal(size=25).cumsum() + noise * rng.normal(size=25)}


local_level = Case(
    "local_level", Formula(local_level_terms, {"noise": positive(1.0), "drift": positive(1.0)}), draw_levels, joint=True
)
