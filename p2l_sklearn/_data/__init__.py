"""Rows in any container, the losses on them, and the models that the loop adds."""
