"""The Markov chain Monte Carlo estimator, which samples the posterior of a hierarchical model."""
