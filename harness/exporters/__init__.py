"""The exporters under test, each driven the way its own users drive it."""
