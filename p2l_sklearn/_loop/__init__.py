"""The method itself, on row positions and losses. It knows no scikit-learn."""
