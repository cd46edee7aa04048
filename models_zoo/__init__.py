"""Small models, each there to show one way in which an export can go wrong.

The pretrained models are in `models_zoo.hub`, which needs the network. The models whose export is
known to be wrong are in `models_zoo.faults`.
"""

from models_zoo import dtypes, dynamic, language, names, signatures, state, ties, vision

CASES = [
    case
    for module in (state, ties, names, signatures, dtypes, dynamic, vision, language)
    for case in module.CASES
]
