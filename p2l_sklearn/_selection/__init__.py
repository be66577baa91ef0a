"""Certificates through Pipelines and searches."""
