"""Checking parameters and data, before any training."""
