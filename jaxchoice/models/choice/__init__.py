"""Models of a choice among alternatives."""
