"""One type for each kind of target: classes, labels, numbers, or none."""
