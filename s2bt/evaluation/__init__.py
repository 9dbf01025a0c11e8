"""Metrics, splits, linear fits and baselines, on plain arrays."""
