"""The saved-file format: stored names, the codec and migrations."""
