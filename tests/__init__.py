"""Importing s2bt before TensorFlow gives the tests the settings that the commands have."""

import s2bt  # noqa: F401
