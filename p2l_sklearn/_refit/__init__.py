"""The ways of refitting. They are handed the training list, and no other label."""
