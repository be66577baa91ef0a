"""One type for each kind of target: classes or numbers."""
