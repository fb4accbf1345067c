"""Models written `y ~ x`."""
