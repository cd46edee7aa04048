"""Whether results agree, and how grave it is if not. Nothing here runs a model or a file."""
