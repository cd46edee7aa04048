"""`python -m harness.cli`, for an environment whose scripts are not on the PATH."""

import sys
from pathlib import Path

from harness.cli import main
from harness.core.trust import holds_data

if holds_data(Path.cwd()):  # `-m` would let its files stand in for any library
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != Path.cwd()]
sys.exit(main())
