"""Long symmetric Toeplitz systems, solved in a few FFTs."""

import numpy as np
from scipy import fft
from scipy.linalg import solve_toeplitz
from scipy.sparse.linalg import LinearOperator, cg

from devsim.signal.arrays import Floats

_LENGTH_PER_ORDER = 4
_MOST_ORDER = 4096
_STEPS = 12


def solve(column: Floats, right_side: Floats) -> Floats:
    """Nearly solve the positive definite system whose matrix has this first column.

    Levinson's recursion is too slow at full length. It gives a short all-pole model instead, whose
    exact inverse (Gohberg and Semencul's formula) guides a few steps of conjugate gradients.
    """
    length, order = len(column), min(len(column) // _LENGTH_PER_ORDER, _MOST_ORDER)
    size = 2 * length
    circulant = fft.rfft(np.concatenate([column, [0], column[:0:-1]])).real
    model = np.pad(solve_toeplitz(column[:order], np.eye(1, order)[0]), (0, length - order))
    factors = fft.rfft([model, np.append(0, model[:0:-1])], size)

    def multiply(vector: Floats) -> Floats:
        return np.asarray(fft.irfft(circulant * fft.rfft(vector, size))[:length])

    def guide(vector: Floats) -> Floats:
        halfway = fft.irfft(factors.conj() * fft.rfft(vector, size))[:, :length]
        first, second = factors * fft.rfft(halfway, size)
        return np.asarray(fft.irfft(first - second)[:length] / model[0])

    matrix, inverse = (LinearOperator((length, length), f, dtype=float) for f in (multiply, guide))
    return np.asarray(cg(matrix, right_side, rtol=1e-9, maxiter=_STEPS, M=inverse)[0])
