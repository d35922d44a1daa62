"""Simulated annealing on a binary tree of pairwise products."""

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine

#: Bits used in each word of a set, so that signed shifts bring in zeros.
WORD_BITS = 63


@subroutine
def _count_bits(word: int) -> int:
    word -= (word >> 1) & 0x5555555555555555
    word = (word & 0x3333333333333333) + ((word >> 2) & 0x3333333333333333)
    return (((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


@borrowing_kernel
def rotate_tree(
    children: IntArray,
    nodes: IntArray,
    sets: IntArray,
    terms: FloatArray,
    entries: FloatArray,
    powers: FloatArray,
    tolerances: FloatArray,
    ceiling: float,
    storage: float,
    overhead: float,
    sweeps: int,
    state: int,
) -> None:
    """Offer each of `nodes` `sweeps` Metropolis rotations, ((a, b), c) to ((a, c), b).

    `children` is (tensors, 2), with -1 at the leaves. `sets` (tensors, words) has each tensor's
    variables, `entries` its size, and `terms` the size of the product that forms it. A word with k
    bits set stands for `powers[word, k]` states. A rotation changes two products and one tensor. It
    is taken if their terms, `storage` for each entry, and `overhead` grow by less than a ratio
    drawn from `tolerances` (a power of two long). No product may rise above `ceiling`.
    """
    for _ in range(sweeps):
        for at in range(len(nodes)):
            top = nodes[at]
            state = state * 6364136223846793005 + 1442695040888963407
            side, inner_side = (state >> 62) & 1, (state >> 61) & 1
            if children[children[top, side], 0] < 0:
                side = 1 - side
            inner = children[top, side]
            if children[inner, 0] < 0:
                continue
            a, b = children[inner, inner_side], children[inner, 1 - inner_side]
            c = children[top, 1 - side]
            lower = upper = size = 1.0
            for word in range(sets.shape[1]):
                joined = sets[a, word] | sets[c, word]
                lower *= powers[word, _count_bits(joined)]
                upper *= powers[word, _count_bits(sets[b, word] | (joined & sets[top, word]))]
                if storage:
                    size *= powers[word, _count_bits(joined & (sets[b, word] | sets[top, word]))]
            if max(lower, upper) > max(ceiling, terms[inner], terms[top]):
                continue
            tolerance = tolerances[(state >> 40) & (len(tolerances) - 1)]
            old = terms[inner] + terms[top] + (storage * entries[inner] if storage else 0.0)
            if lower + upper + storage * size + overhead <= tolerance * (old + overhead):
                terms[inner], terms[top], entries[inner] = lower, upper, size
                children[inner, 1 - inner_side], children[top, 1 - side] = c, b
                for word in range(sets.shape[1]):
                    needed = sets[b, word] | sets[top, word]
                    sets[inner, word] = (sets[a, word] | sets[c, word]) & needed
