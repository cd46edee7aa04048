"""The one way from a case to its report."""
