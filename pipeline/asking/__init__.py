"""The parts of `Answerer`, which answers questions on videos that are in no dataset."""
