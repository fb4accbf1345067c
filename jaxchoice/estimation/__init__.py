"""The fit pipeline: from a model and data to a `Fit`."""
