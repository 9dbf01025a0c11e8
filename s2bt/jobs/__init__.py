"""Whole jobs that end in a report."""
