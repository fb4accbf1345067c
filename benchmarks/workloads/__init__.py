"""Each module lists WORKLOADS."""
