"""What runs, and in which order: stages, training, evaluation and reports."""
