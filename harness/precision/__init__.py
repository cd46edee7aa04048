"""A file's bit widths, and converting it."""
