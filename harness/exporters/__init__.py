"""Getting the file under test. Each exporter is driven the way its own users drive it."""
