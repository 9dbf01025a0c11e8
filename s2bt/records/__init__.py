"""Sharded TFRecord sets: writing, reading and augmenting chips."""
