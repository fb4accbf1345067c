"""Formulas and expressions to a factored design."""
