"""What a fitted model says about a row, and when that row fails. It trains nothing."""
