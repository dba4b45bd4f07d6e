"""What checked labels say of any model's probabilities, each with a guarantee.

The checked rows must be drawn at random from the rows in question, and must have had no
part in fitting or choosing the model. `y` holds positions among the columns of `proba`.

Concrete input gives NumPy results, computed in float64. Under `jit` or `vmap`, where
invalid values cannot raise, they give NaN, or sets that hold every class.
"""

from ssljax.estimate.classes import ClassFindings
from ssljax.estimate.intervals import Interval, accuracy, class_shares
from ssljax.estimate.report import Audit
from ssljax.estimate.sets import prediction_sets
from ssljax.estimate.thresholds import threshold

__all__ = [
    "Audit",
    "ClassFindings",
    "Interval",
    "accuracy",
    "class_shares",
    "prediction_sets",
    "threshold",
]
