"""Solvers for batched objectives, start policies and convergence checks."""
