"""Plots, as scikit-learn Display classes. matplotlib is imported only to draw."""
