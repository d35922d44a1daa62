"""Planning: from shapes and zero patterns to flat instructions, with their cost and memory."""
