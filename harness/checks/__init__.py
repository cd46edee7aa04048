"""What was observed of a file, and the rules over it."""
