"""Images paired with texts, and texts as vectors. No TensorFlow."""
