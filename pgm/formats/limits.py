"""How large a model file may be. Each limit is checked before the memory is allocated."""

#: Bytes in a file, after decompression.
MAX_FILE_BYTES = 1 << 29
#: Entries in all of a file's tables together. A `default` row or a noisy-MAX node makes a large
#: table out of a few bytes.
MAX_TABLE_ENTRIES = 1 << 26
#: Variables in one table. NumPy's arrays have at most 64 axes, and the engine adds a few.
MAX_SCOPE = 60
#: States of one variable, and of all together, where a file gives only their number.
MAX_STATES = 1 << 20
MAX_TOTAL_STATES = 1 << 24
#: Variables in a saved graph, whose plates take a few bytes each.
MAX_VARIABLES = 1 << 24
#: Levels of parentheses, XML elements or JSON containers.
MAX_NESTING = 100
