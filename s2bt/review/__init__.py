"""The local web app that turns clicks into labels, and labels into a classifier."""
