"""Every number that decides a verdict. Rules that ask the same question share its answer.

A number that only limits work stands beside that work.
"""

# The tolerance of an element.
PERCENTILE = 75  # the size of a usual element, which outliers do not move
# In units of the dtype's epsilon, by whether it is a half type and a wider run has calibrated it.
ULPS = {(False, True): 64, (False, False): 1024, (True, True): 4, (True, False): 16}
IN_FLOAT64 = 1e-9  # below what a trip through float32 loses, above what float64 kernels do
NOISE_FACTOR = 16  # a few runs or elements sample the rounding, and it may be far larger
LEAST_SCALE = 1 / 8  # of the scale on the given inputs
SLICE_FACTOR = 32  # a slice may have that much more than its own size would give it
MASK_MAGNITUDE = 9e3  # -10000 is the mildest mask value in common use

# How many times its yardstick an error is.
SLIGHT = 2  # one run shows only one side of what a value may do
PREDICTED = 3  # the greatest of several emulated roundings is about twice the usual one
SURE = 4  # standard deviations, or steps of a grid
CLEAR = 10  # rounding does not reach this
FAR = 100  # of another order: no longer the same kind of value
GROSS = 1000  # about 1% of a float32 result, which nothing that adds up explains

# Shares of a whole.
MOST, FEW, LITTLE = 1 / 2, 1 / 4, 1 / 10
SAME = 1e-4  # near enough to pair two values, which the tolerance then judges
FOLDING = 1e-5  # what float32 arithmetic may do to a weight that a tool rewrites

# Counts of elements.
FEWEST = 4  # fewer are often small, equal or in proportion by chance
MANY = 16  # with fewer, a mean or an angle is mostly chance
TOP_K = 5  # as classifiers are usually scored

# Variants.
NUDGE_ULPS = 2  # the least that survives being rounded again
KERNEL_ULPS = 4  # what fast approximations of a function promise
LANES = 2, 4, 8, 16  # partial sums that a vectorised loop may keep
MOST_CHIRP_ULPS = 512  # of a transform's peak, where its length is no power of two
# The shares by which a decision is moved; deep networks differ by the larger ones.
JITTERS = tuple(sign * 2.0**-bits for bits in (20, 18, 16) for sign in (1, -1))

# Distributions.
CHANCE = 1e-9  # of a false alarm, which many statistics of many cases must not add up
COARSE = 0.01  # the step of a bfloat16 sample
TELLING_RUNS = 64  # with fewer, even distributions that are far apart may pass

# The classes of input.
REACH = 4  # times the example's magnitude, which is only one draw of the real data
USUAL_FLOAT, USUAL_INTEGER = 8, 1024  # plausible whatever the example
FAINT = 1 / 16  # an example below it has its own scale, and below its square an epsilon decides
ORDINARY_CONSTANTS = 1e-2, 1e4  # others guard a formula against its own limits
NEAR_OVERFLOW = 0.85  # as a power of the dtype's largest value
