"""Tables, plots, HTML and LaTeX from plain frames; heavy imports on first use."""
