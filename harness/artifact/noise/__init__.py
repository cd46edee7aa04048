"""The random nodes of a graph, and copies of it in which they are watched or replaced."""
