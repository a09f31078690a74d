"""Studies: many runs, and the statistics that compare them."""
