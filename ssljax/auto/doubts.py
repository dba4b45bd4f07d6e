"""Labels that the other labels speak against."""

import numpy as np

from ssljax.auto.model import AutoFit


def doubtful_labels(fit: AutoFit) -> np.ndarray:
    """Rank the labeled rows by how likely their label is to be a mistake.

    A row is judged by fits that did not see its label: by the probability that they
    give that label, less that of the best other class. So a row that is merely hard
    comes after one that clearly belongs elsewhere. A class's only row cannot be judged,
    and comes last. `fit.out_of_fold` shows which class each row seems to have.

    Args:
        fit: From `Auto().fit(data)`.

    Returns:
        The numbers of all the labeled rows, the most suspect first.

    References:
        Northcutt, Jiang and Chuang (2021), Confident learning.
    """
    if not isinstance(fit, AutoFit):
        raise TypeError(
            f"fit must come from ssljax.Auto().fit(data), which holds labels out in "
            f"turn; got {type(fit).__name__}."
        )
    rows = np.flatnonzero(np.asarray(fit.labeled))
    proba, given = np.asarray(fit.out_of_fold)[rows], np.asarray(fit.targets)[rows]
    is_own = given == given.max(1, keepdims=True)
    margins = (proba * is_own).max(1) - (proba * ~is_own).max(1)
    return rows[np.argsort(np.where(proba.any(1), margins, np.inf), kind="stable")]
