"""The usual mistakes of a user. One is named only if undoing it makes the difference vanish."""
