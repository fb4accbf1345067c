"""Readers that convert files and data frames to columns of numbers or labels."""
