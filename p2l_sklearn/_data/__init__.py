"""Taking, joining, hashing and evaluating rows, in any container."""
