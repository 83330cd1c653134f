"""The value, score and information of a likelihood, as pure functions of the free coordinates."""
