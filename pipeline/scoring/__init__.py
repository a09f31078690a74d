"""From questions to batches, predictions and accuracies."""
