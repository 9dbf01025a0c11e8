"""Cover, mats, hectares and change, with no training."""
