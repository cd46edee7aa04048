"""The exporters' private names and version differences, found by probing."""
