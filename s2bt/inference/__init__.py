"""Running a trained model: vectors, scores, maps and exports."""
