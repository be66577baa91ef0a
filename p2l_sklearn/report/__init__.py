"""Claims about classes, subgroups and losses, from a finished fit."""
