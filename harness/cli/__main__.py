"""`python -m harness.cli`, for an environment whose scripts are not on the PATH."""

import sys

from harness.cli import main

sys.exit(main())
