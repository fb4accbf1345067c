"""One file a family: arrays in, log-probabilities out."""
