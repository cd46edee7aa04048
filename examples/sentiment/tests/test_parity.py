"""Every check, on every case that pyproject.toml names."""

from harness.suite import *  # noqa: F403
