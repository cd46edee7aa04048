"""A file's bit widths, its views, and converting it."""
