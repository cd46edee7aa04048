"""Results, known faults, their rendering, and repro bundles on disk. No torch."""
