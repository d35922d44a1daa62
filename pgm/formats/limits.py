"""How large a model file may be, within the limits of any graph.

Each limit is checked before the memory is allocated.
"""

#: Bytes in a file, after decompression.
MAX_FILE_BYTES = 1 << 29
#: Entries in all of a file's tables together. A `default` row or a noisy-MAX node makes a large
#: table out of a few bytes.
MAX_TABLE_ENTRIES = 1 << 26
#: Entries of the tables that writing makes out of other families, such as a noisy-OR.
MAX_EXPANDED_ENTRIES = 1 << 23
#: States of one variable, and of all together, where a file gives only their number.
MAX_STATES = 1 << 20
MAX_TOTAL_STATES = 1 << 24
#: Levels of XML elements, JSON containers, or parentheses beyond one for each node.
MAX_NESTING = 100
