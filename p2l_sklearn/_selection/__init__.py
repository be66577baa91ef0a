"""Choosing among candidates by their certificates."""
