"""What a certified fit costs: ``python -m benchmarks.speed``."""
