"""Studies of many fits: the frontier, the bootstrap, holdouts, penalty paths and Monte Carlo."""
