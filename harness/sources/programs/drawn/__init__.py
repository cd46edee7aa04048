"""Where the programs of a hunt come from."""
