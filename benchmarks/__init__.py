"""`make bench`: storyqa beside other ways of doing its work. See docs/speed.md."""
