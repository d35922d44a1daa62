"""`pgm.variational_bayes`: EM's loop, with a posterior in place of each conjugate block."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pgm.arguments import count_of
from pgm.errors import DataError, ModelError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.learn.bayes.bound import Variational
from pgm.learn.bayes.conjugates import Conjugates, Learned, exact_only
from pgm.learn.bayes.result import VariationalFit
from pgm.learn.em.run import em
from pgm.learn.fit import Interrupted


@exact_only()
def variational_bayes(
    model: Model | Graph,
    frame: Any,
    *,
    learn_priors: Learned = (),
    batch_size: int | None = None,
    callback: Callable[[VariationalFit], object] | None = None,
    **options: Any,
) -> VariationalFit:
    """Find a posterior over each block that has a conjugate prior, and a bound on the evidence.

    The approximation is that parameters are independent of hidden variables, which keep their exact
    structure. Every other free block is a point estimate, as in `pgm.em`.

    Args:
        model: A model, or a graph. Given values are the start, and the rest come from the data.
        frame: As for `pgm.em`.
        learn_priors: The keys of blocks whose priors' settings are to maximize the bound too, or a
            dict from keys to the names of settings. A setting keeps the shape that it was given.
        batch_size: Make each early update a pass of steps on random batches of this many cases.
        callback: Sees the fit after each update. If it returns True, fitting stops.
        options: The other arguments of `pgm.em`.

    Raises:
        Interrupted: On Ctrl-C. Its `fit` is the last complete iteration.
    """
    if not isinstance(model, Model | Graph):
        raise ModelError(f"`model` is a pgm.Graph or pgm.Model, not a {type(model).__name__}.")
    if batch_size is not None:
        batch_size = count_of("batch_size", batch_size)
        if options.get("client") is not None:
            raise DataError("Minibatches are taken in this process. Drop `batch_size` or `client`.")
    conjugates = Conjugates(model.graph if isinstance(model, Model) else model, learn_priors)
    given = model if isinstance(model, Model) else None
    finished = partial(VariationalFit.of, conjugates)
    try:
        fit = em(
            conjugates.sharp(given) if given else conjugates.carrier,
            frame,
            callback=(lambda fit: callback(finished(fit))) if callable(callback) else callback,
            _method=Variational(conjugates, given, batch_size),
            **options,
        )
    except Interrupted as interruption:
        raise Interrupted(finished(interruption.fit)) from None
    return finished(fit)
