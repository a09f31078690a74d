"""`make bench`: storyqa beside the authors' way, on generated inputs. See docs/speed.md."""
