"""Post-estimation analyses: tests, effects, forecasts, valuation and diagnostics."""
