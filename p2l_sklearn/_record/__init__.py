"""The frozen certificate and the mathematics behind its figures."""
