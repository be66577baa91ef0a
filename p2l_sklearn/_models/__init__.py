"""scikit-learn models: looking inside them, and the small ones that the loop adds."""
