"""Each loss, with the set or interval that inverts it."""
