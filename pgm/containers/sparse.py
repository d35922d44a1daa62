"""The rows of a sparse input, which go wherever a dense input's do."""

from typing import Any

import numpy as np
from scipy import sparse

from pgm.arrays import FloatArray
from pgm.errors import BudgetError, DataError

_MAX_DENSE_CELLS = 1 << 28


class SparseRows(sparse.csr_array):  # type: ignore[misc]
    """A matrix of finite numbers. It stays sparse when it is sliced, joined, multiplied or searched
    for gaps. Any other function of NumPy makes it dense, up to a limit.
    """

    @classmethod
    def read(cls, name: str, matrix: Any, dim: int) -> "SparseRows":
        """A checked copy."""
        if matrix.ndim != 2 or matrix.shape[1] != dim or matrix.dtype.kind not in "fiub":
            raise DataError(
                f"{name!r} has {dim} real entries, but its data are {matrix.dtype} of shape "
                f"{matrix.shape}."
            )
        rows = cls(sparse.csr_array(matrix, dtype=np.float64, copy=True))
        rows.sum_duplicates()
        for at in np.flatnonzero(~np.isfinite(rows.data))[:1]:
            raise DataError(
                f"Column '{name}[{rows.indices[at]}]', row "
                f"{rows.indptr.searchsorted(at, 'right') - 1}: {rows.data[at]} is not allowed. A "
                "sparse matrix must be finite."
            )
        return rows

    def __len__(self) -> int:
        return int(self.shape[0])

    @property
    def nbytes(self) -> int:
        return int(self.data.nbytes + self.indices.nbytes + self.indptr.nbytes)

    def take(self, rows: Any, axis: int, mode: Any) -> Any:
        return self[np.arange(len(self)).take(rows, mode=mode)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        if self.shape[0] * self.shape[1] > _MAX_DENSE_CELLS:
            raise BudgetError(
                f"A sparse matrix of shape {self.shape} is too large to be made dense here. It "
                "stays sparse as an Input among the regressors of GLM, Softmax or LogLinear, for "
                "exact inference and learning on rows or sequences."
            )
        return np.asarray(self.toarray(), dtype=dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.isnan:
            return np.zeros((len(self), 1), dtype=bool)
        if ufunc is np.matmul and inputs[1] is self:
            return self.__rmatmul__(inputs[0])
        dense = [np.asarray(part) if isinstance(part, SparseRows) else part for part in inputs]
        return getattr(ufunc, method)(*dense, **options)

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        if function is np.concatenate and len(given) == 1:
            join = sparse.hstack if options.get("axis") else sparse.vstack
            return SparseRows(join(list(map(sparse.csr_array, given[0])), "csr", np.float64))
        if function is np.tile and given[1][1:] == (1,):
            return np.concatenate([self] * given[1][0])
        if function is np.vdot and given[0] is given[1]:
            return self.data @ self.data
        return function.__wrapped__(*given, **options)
