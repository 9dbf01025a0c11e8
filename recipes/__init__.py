"""How the bundled cover model is trained. Run from a checkout."""
