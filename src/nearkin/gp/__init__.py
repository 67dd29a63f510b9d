"""Local Gaussian processes: kriging among the nearest rows, and learning its distance."""
