"""Pure losses, for the learners here and for your own training loop."""

from ssljax.objectives.bregman import (
    bregman_divergence,
    kl_from_logits,
    neg_log,
    psi_cross_entropy,
    psi_entropy,
    square,
    xlogx,
)
from ssljax.objectives.em import complete_log_likelihood, em_loss
from ssljax.objectives.embeddings import (
    distance_score,
    expected_sgns_loss,
    expected_sgns_loss_from_scores,
    glove_loss,
    sgns_loss,
    sgns_loss_from_scores,
)
from ssljax.objectives.s3vm import (
    hat_loss,
    s3vm_loss,
    smooth_hat_loss,
    smooth_hinge_loss,
    smooth_s3vm_loss,
)
from ssljax.objectives.weighted import weighted_hinge_loss, weighted_log_loss
from ssljax.objectives.yarowsky import yarowsky_objective

__all__ = [
    "bregman_divergence",
    "complete_log_likelihood",
    "distance_score",
    "em_loss",
    "expected_sgns_loss",
    "expected_sgns_loss_from_scores",
    "glove_loss",
    "hat_loss",
    "kl_from_logits",
    "neg_log",
    "psi_cross_entropy",
    "psi_entropy",
    "s3vm_loss",
    "sgns_loss",
    "sgns_loss_from_scores",
    "smooth_hat_loss",
    "smooth_hinge_loss",
    "smooth_s3vm_loss",
    "square",
    "weighted_hinge_loss",
    "weighted_log_loss",
    "xlogx",
    "yarowsky_objective",
]
