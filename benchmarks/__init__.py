"""Measurements of accuracy and speed. Run from a checkout."""
