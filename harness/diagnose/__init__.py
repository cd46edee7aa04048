"""Who is to blame for a finding: the stage, the node, the line, and the remedy."""
