"""The checks. Each is a function from what was observed to an Outcome, and runs nothing itself."""
