"""Random models: the same noise for both sides, and each side's own noise by its distribution."""
