"""Commands that look at a dataset or a work folder, and compute nothing."""
