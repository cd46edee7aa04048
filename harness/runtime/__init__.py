"""Running a file in another process, so that a crash or a hang is a finding. No torch."""
