"""Turning checked parameters and data into a run of the engine, and its result."""
