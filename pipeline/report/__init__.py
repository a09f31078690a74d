"""The HTML pages: a run's report, and the answers of `ask`."""
