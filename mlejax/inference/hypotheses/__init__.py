"""The likelihood-ratio, score and Wald tests."""
