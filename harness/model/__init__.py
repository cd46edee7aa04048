"""The user's model, loaded once and never run: every consumer works on its own copy."""
