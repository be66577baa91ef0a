"""The scikit-learn estimators: one base class, two thin subclasses, and their fit."""
