"""Log-densities that several models use."""


def normal(xp, x, mean, sd):
    return -0.5 * xp.log(2 * xp.pi * sd**2) - (x - mean) ** 2 / (2 * sd**2)


def poisson(xp, y, mean):
    return y * xp.log(mean) - mean - xp.lgamma(y + 1)


def negative_binomial(xp, y, mean, size):
    ways = xp.lgamma(y + size) - xp.lgamma(size) - xp.lgamma(y + 1)
    return ways + size * xp.log(size / (size + mean)) + y * xp.log(mean / (size + mean))


def log_choose(xp, n, k):
    return xp.lgamma(n + 1) - xp.lgamma(k + 1) - xp.lgamma(n - k + 1)


def binomial(xp, y, n, chance):
    return log_choose(xp, n, y) + y * xp.log(chance) + (n - y) * xp.log(1 - chance)
