"""Every threshold that decides a verdict. Users set none of them."""

import numpy as np

FLOAT64_EPS = float(np.finfo(np.float64).eps)
FLOAT32_EPS = float(np.finfo(np.float32).eps)
FLOAT16_EPS = float(np.finfo(np.float16).eps)  # TF32 has the same 10 fraction bits.

# Error bounds are estimates. Values agree within the first multiple of them, and differ beyond the second.
AGREEMENT_FACTOR = 4.0
MISMATCH_FACTOR = 12.0

# The rounding error of a well-conditioned derivative, in units of eps times the sum of its terms' sizes.
CLAIM_ROUNDING_ULPS = 16.0

# The smallest relative error that is reported. A constant typed to seven digits stays below it.
FORMULA_RTOL = 5e-7
# The same where f is not one traced formula. It may be a tight solver, whose bias is too small to measure.
OPAQUE_RTOL = 3e-6
# The screen accepts a gap of this fraction of one entry's term, which is well below FORMULA_RTOL.
SCREEN_RTOL = 1e-7

# An agreement decides an input only if a relative error of this size would have been visible.
MAX_DECIDABLE_RTOL = 1e-2
# The same in 16-bit arithmetic, where one rounding of a scalar output is already 0.4%.
MAX_DECIDABLE_RTOL_16_BIT = 0.25
# The screen takes longer steps if its central difference resolves less than this.
MAX_SCREEN_RESOLUTION = 3e-5
# A derivative counts as zero to this absolute accuracy: float64 rounding over the screen's step.
ZERO_GRADIENT_ATOL = 1e-9

# An effect is negligible beside a gap below this fraction of it, and a value that far off has no digits.
NEGLIGIBLE_FRACTION = 0.1
# A loss of accuracy is an instability only above this fraction of the gradient's norm.
MIN_UNSTABLE_RTOL = 1e-2

# A traced value within this many ulps of f's own counts as the same computation.
TRACE_VALUE_ULPS = 1e5
# A function whose repeated calls differ by more than this fraction is random, and not merely noisy.
RANDOM_RTOL = 1e-3

# `verified` needs this many decided inputs, and this fraction of those in the domain. About a third of the
# samples have the example's scale, so a function that is usable only there still passes.
MIN_DECIDED_COUNT = 5
MIN_DECIDED_FRACTION = 0.1
# It also needs fewer dismissed mismatches than this multiple of the decided inputs.
MAX_DISMISSED_RATIO = 0.5

# Above this many entries calls are expensive and a shrunk input is unreadable, so optional work is skipped.
LARGE_ENTRY_COUNT = 5_000
