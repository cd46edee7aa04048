"""What eager PyTorch does. Nothing in here comes from an exporter."""
