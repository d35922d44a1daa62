"""A hint that makes a kernel quicker to compile."""

from typing import Any

import numba
from numba.extending import intrinsic


def _keep_small(typing: Any) -> Any:
    """Stop LLVM unrolling and vectorizing the caller's loops, which are short or in vectors."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")

    return numba.void(), build


keep_small: Any = (lambda: None) if numba.config.DISABLE_JIT else intrinsic(_keep_small)
