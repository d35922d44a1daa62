"""The format of a program. Every instruction is `target = sum of x * y` over one flat buffer.

An instruction is a row of 64-bit fields. It points into a pool of 32-bit integers, which holds:

- its outer loops, as (length, target stride, x stride, y stride), with the summed loops last;
- then groups, each (outputs, terms) followed by, for each output, its offset and `terms` pairs of
  x and y offsets. A sparse product lists only what can be non-zero.

Each listed term stands for a contiguous run of `RUN` entries, in the way that `KIND` says.
"""

(
    KIND, TARGET, X, Y, LOOPS, GROUPS, END, RUN, KEPT, SUMMED, ADD, CLEAR, SIZE, SCALE, PANEL,
    CHOSEN,
) = range(16)  # fmt: skip
FIELDS = 16

# Kinds. SCALAR has runs of one. In BOTH all three advance along a run, in BROADCAST y stands
# still, and in DOT the target does. CHOOSE picks the states that an earlier product summed out;
# its pool holds (variable, states, x stride, y stride), for the SUMMED variables and then the KEPT.
SCALAR, BOTH, BROADCAST, DOT, CHOOSE = range(5)

# ADD adds to the target instead of replacing it, and CLEAR zeroes its SIZE entries first.
# SCALE > 0 is where to record the factor by which the target is rescaled. SCALE < 0 marks an
# adjoint, to be divided by the factor at -SCALE.
# PANEL > 0 points to the same product in the form of `panels`, which PLAIN runs instead.
# CHOSEN marks a product whose variables are maximized or drawn, and not just summed.

# Algebras. PLAIN and SCALED sum products, and LOG does so on logarithms. MAX is as LOG, but takes
# the maximum where a product is CHOSEN.
PLAIN, SCALED, LOG, MAX = range(4)

# Flags that a SCALED run returns.
RAISED, UNSAFE = 1, 2

#: SCALED raises smaller positive entries to this, so that no product of two is lost.
FLOOR = 1e-150
#: While no adjoint passes this, raised entries hold less than 1e-50 of the posterior each.
MAX_ADJOINT = 1e100
#: Added to every entry of a message, to cover whatever underflow lost within the step.
MESSAGE_FLOOR = 1e-200
#: A step less likely than this, relative to its likeliest table entries, needs logarithms.
LEAST_STEP = 1e-100
#: Smaller posteriors may be the floor's own mass, and read as zero.
LEAST_POSTERIOR = 1e-90
#: Beyond this a logarithm costs those that are added to it their ninth digit.
FAR_LOG = 1e7

# The fields of a program's header: offsets into the buffer, where the backward pass starts,
# whether the fixed tables have adjoints, and how many rows run side by side.
(
    FIXED, FIXED_SIZE, FIXED_ADJOINT, VARYING, VARYING_ADJOINT, ROOT, ROOT_SIZE, SEED,
    FRAME_END, BACKWARD, LEARNS, WIDTH,
) = range(12)  # fmt: skip
