"""Rows in any container, and the small models that the loop adds."""
