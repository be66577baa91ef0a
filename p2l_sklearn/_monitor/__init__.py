"""Checking certified bounds on new rows, as they arrive."""
