"""Who is to blame for a finding: the stage, the node, the line, and what mends it."""
