"""Other right ways to run the model, by which it may differ from itself."""
