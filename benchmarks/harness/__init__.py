"""Runs each tool on each workload in a process of its own, and compares the answers."""
