"""Results as plain data, and their summaries."""
