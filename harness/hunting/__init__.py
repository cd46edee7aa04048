"""Looking for upstream faults, and cutting each down to a script."""
