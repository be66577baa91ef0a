"""The bounds, the loop and the certificate. Nothing here sees X or scikit-learn."""
