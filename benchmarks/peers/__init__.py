"""What users run today. These scripts import nothing of s2bt, and run in an environment of their own."""
