"""The experiments of the Pick-to-Learn paper. docs/paper.md has the results."""
