"""Every public job on a small and a large input, from Python and from the command line."""
