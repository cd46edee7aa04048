import numpy as np

from harness.verdict.weights import change_between


def test_a_norm_that_is_folded_into_a_weight_with_dead_channels_only_scales_it():
    """As in pretrained ResNets, where the fold changes the size of the usual element."""
    chance = np.random.default_rng(0)
    weight = chance.standard_normal((64, 32)).astype("f")
    weight[:4] *= 1e-9
    factors = np.where(np.arange(64) < 4, 250, 0.01).astype("f")[:, None]
    with np.errstate(all="ignore"):
        assert change_between(weight, weight * factors, False)[0] == "scaled"
        damaged = weight * factors
        damaged[9, :3] = 1
        assert change_between(weight, damaged, False)[0] == "rows"
