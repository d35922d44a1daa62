"""How large a graph may be. A few numbers can declare a vast one, so sizes are checked first."""

from pgm.errors import ModelError

#: Steps back. A year of hours is within it.
MAX_LAG = 10_000
#: States of a variable that is given only their number, and entries of a vector.
MAX_STATES = 1 << 22
#: Variables, counting the members of plates, and each step that a slice spans or is unrolled to.
MAX_VARIABLES = 1 << 24
#: States and entries of all variables together.
MAX_TOTAL_STATES = 1 << 28
#: Factors, lone variables and plates in an unrolled graph, each of which is an object.
MAX_UNROLLED = 1 << 22
#: Entries of all parameter blocks, or of one factor listed as a table.
MAX_ENTRIES = 1 << 30
#: Parameter sets of one factor.
MAX_SETS = 1 << 27
#: Axes of one block. NumPy's arrays have at most 64, and the engine adds a few.
MAX_AXES = 60

#: The remedy for a factor that is too large.
SMALLER = "Give it fewer parents or states, or a family such as NoisyOr or Softmax."


def too_large(owner: str, count: int, unit: str, limit: int, remedy: str) -> ModelError:
    shown = f"{count:,}" if count < 10**18 else "more than 10^18"
    return ModelError(f"{owner} has {shown} {unit}, over the limit of {limit:,}. {remedy}")
