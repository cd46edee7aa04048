"""The models and the faults of hidden_faults.py."""
