"""Labelled regions and site outlines, from tables and vector files."""
