"""Models that wrap a base model and let its parameters vary between people."""
