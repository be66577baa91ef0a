"""One small learner for each way of refitting, and the trainer that drives them."""
