"""A model as a few lines of Python, which can be cut down and pasted into a report."""
