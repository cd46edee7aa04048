"""Running work in a child that may die."""
