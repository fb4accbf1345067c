"""Validation of tables and their conversion to padded arrays, shaped (slots, tasks)."""
