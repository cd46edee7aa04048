"""The noise of a random model, and how both sides get the same."""
