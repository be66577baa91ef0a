"""From an estimator's parameters and rows to a problem for the loop, and its record."""
