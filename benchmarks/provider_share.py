"""How many nodes of the zoo's dynamo exports a provider takes, after onnxruntime's optimisations.

usage: python benchmarks/provider_share.py PROVIDER
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import ExportError, export
from harness.core.errors import FaultError, UsageError
from harness.core.providers import parse_provider
from harness.runtime.registry import runtime_for
from models_zoo import CASES


def main() -> None:
    provider, runtime, nodes = parse_provider(sys.argv[1]), runtime_for(), Counter()
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            try:
                with runtime.open(export(case, Path(folder, "m.onnx")).path, provider, 300) as run:
                    nodes.update(run.nodes_by_provider())
            except (ExportError, FaultError, UsageError) as error:
                print(f"{case.name} is left out: {str(error)[:100]}")
    print(dict(nodes), f"{nodes[runtime.name_of(provider)] / nodes.total():.1%}")


if __name__ == "__main__":
    main()
