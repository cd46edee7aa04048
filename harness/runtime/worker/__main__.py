"""Started as a script. It imports this folder as a package of its own."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[:0] = [str(Path(__file__).parents[1])]
    importlib.import_module("worker.loop").main()
