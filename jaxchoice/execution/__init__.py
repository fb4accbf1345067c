"""Execution of replications in batches, with checkpoints and Dask clusters."""
