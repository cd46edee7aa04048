"""What a hunt leaves on disk, and the pages made of it."""
