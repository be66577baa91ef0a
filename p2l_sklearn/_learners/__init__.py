"""One small learner for each way of refitting, and the refitter that drives them."""
