"""Models with something unobserved: a class for each row, or an effect for each group of rows."""
