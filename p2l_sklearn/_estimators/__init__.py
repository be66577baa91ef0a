"""The scikit-learn estimators: one base class, and a thin subclass for each task."""
