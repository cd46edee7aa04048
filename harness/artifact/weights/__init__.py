"""The weights of a file: attaching them by name, and accounting for them by value."""
