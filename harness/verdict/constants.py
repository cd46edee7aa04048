"""The numbers by which other packages shape a verdict. The rest stand beside their rules."""

# The variant float64.
A_STEP = 10  # an error ratio that rounding does not reach, so a constant has tipped a step

# The variant rounding.
NUDGE_ULPS = 2  # the least that survives being rounded again
FFT_ULPS, MOST_CHIRP_ULPS = 8, 512  # of a transform's peak, which its errors go by

# The variants kernels and bit width.
KERNEL_ULPS = 4  # what fast approximations of a function promise

# The variant near ties.
# The shares by which a decision is moved; deep networks differ by the larger ones.
JITTERS = tuple(sign * 2.0**-bits for bits in (20, 18, 16) for sign in (1, -1))
OVERLAP = 16  # an overlap is a ratio of differences, which magnifies the error of the corners

# The classes of input.
ORDINARY_CONSTANTS = 1e-2, 1e4  # others guard a formula against its own limits
REACH = 4  # times the example's magnitude, which is only one draw of the real data
USUAL_FLOAT, USUAL_INTEGER = 8, 1024  # plausible whatever the example
FAINT = 1 / 16  # an example below this has a scale of its own
TINY_SHARE = 1 / 256  # of the example's magnitude; an epsilon decides the result below it

# Weak evidence.
FEWEST_COMPARED = 0.1  # of the plausible inputs; with less, the check has not run

# Distributions.
TELLING_RUNS = 64  # with fewer, even distributions that are far apart may pass

# Rewritten weights.
INTACT = 0.25  # of the elements; folding rescales all of them
FEWEST_VALUES = 4  # among those; constants of ones and zeros agree by chance
NEAR_A_WEIGHT = 0.1  # of the weight's spread; an unrelated tensor is off by all of it
SHOWS = 2  # an error ratio at which the outputs would have shown the stored values

FEWEST = 8
NEAR = 0.5
ADJUSTED = 2
FOLDING = 1e-5
SURE = 4
PREDICTED = 3
RUINED, SATURATED = 3, 14
STRETCHES = 1, 4
KERNEL_ERROR = KERNEL_ULPS * 2.0**-23
DEAF = 1000
USABLE = 10
