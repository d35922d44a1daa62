"""Simulated annealing on a binary tree of pairwise products."""

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import inlined, kernel

#: Bits used in each word of a set, so that signed shifts bring in zeros.
WORD_BITS = 63


@inlined
def _count_bits(word: int) -> int:
    word -= (word >> 1) & 0x5555555555555555
    word = (word & 0x3333333333333333) + ((word >> 2) & 0x3333333333333333)
    return (((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


@kernel
def rotate_tree(
    children: IntArray,
    sets: IntArray,
    costs: FloatArray,
    powers: FloatArray,
    tolerances: FloatArray,
    ceiling: float,
    sweeps: int,
    state: int,
) -> None:
    """Offer each inner node `sweeps` Metropolis rotations, ((a, b), c) to ((a, c), b).

    `children` is (nodes, 2), with -1 at the leaves, which come first. `sets` (nodes, words) has
    the variables that each node hands up, and `costs` the size of the product that it forms.
    A word with k bits set stands for `powers[word, k]` states. A rotation changes two costs, and
    is taken if their sum grows by less than a ratio drawn from `tolerances` (a power of two long).
    No cost may rise above `ceiling`. `state` seeds the draws.
    """
    for _ in range(sweeps):
        for top in range(len(children) - 1, len(children) // 2, -1):
            state = state * 6364136223846793005 + 1442695040888963407
            side, inner_side = (state >> 62) & 1, (state >> 61) & 1
            if children[children[top, side], 0] < 0:
                side = 1 - side
            inner = children[top, side]
            if children[inner, 0] < 0:
                continue
            a, b = children[inner, inner_side], children[inner, 1 - inner_side]
            c = children[top, 1 - side]
            inner_cost = top_cost = 1.0
            for word in range(sets.shape[1]):
                joined = sets[a, word] | sets[c, word]
                inner_cost *= powers[word, _count_bits(joined)]
                top_cost *= powers[word, _count_bits(sets[b, word] | (joined & sets[top, word]))]
            if max(inner_cost, top_cost) > max(ceiling, costs[inner], costs[top]):
                continue
            tolerance = tolerances[(state >> 40) & (len(tolerances) - 1)]
            if inner_cost + top_cost <= tolerance * (costs[inner] + costs[top]):
                costs[inner], costs[top] = inner_cost, top_cost
                children[inner, 1 - inner_side], children[top, 1 - side] = c, b
                for word in range(sets.shape[1]):
                    needed = sets[b, word] | sets[top, word]
                    sets[inner, word] = (sets[a, word] | sets[c, word]) & needed
