"""Python's own loops and branches in a model, as ones that a graph can hold."""
