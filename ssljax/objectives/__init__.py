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
from ssljax.objectives.consistency import (
    align_distribution,
    class_share_loss,
    consistency_loss,
    entropy_loss,
    is_confident,
    pseudo_label_loss,
    virtual_adversarial_loss,
    virtual_adversarial_rows,
)
from ssljax.objectives.domains import coral_loss, mmd_loss, reverse_gradient
from ssljax.objectives.em import complete_log_likelihood, em_loss
from ssljax.objectives.embeddings import (
    distance_score,
    expected_sgns_loss,
    expected_sgns_loss_from_scores,
    glove_loss,
    sgns_loss,
    sgns_loss_from_scores,
)
from ssljax.objectives.positives import nonnegative_pu_loss
from ssljax.objectives.s3vm import (
    hat_loss,
    s3vm_loss,
    smooth_hat_loss,
    smooth_hinge_loss,
    smooth_s3vm_loss,
)
from ssljax.objectives.votes import (
    dawid_skene_loss,
    vote_confusion,
    vote_log_likelihood,
)
from ssljax.objectives.weighted import weighted_hinge_loss, weighted_log_loss
from ssljax.objectives.yarowsky import yarowsky_objective

__all__ = [
    "align_distribution",
    "bregman_divergence",
    "class_share_loss",
    "complete_log_likelihood",
    "consistency_loss",
    "coral_loss",
    "dawid_skene_loss",
    "distance_score",
    "em_loss",
    "entropy_loss",
    "expected_sgns_loss",
    "expected_sgns_loss_from_scores",
    "glove_loss",
    "hat_loss",
    "is_confident",
    "kl_from_logits",
    "mmd_loss",
    "neg_log",
    "nonnegative_pu_loss",
    "pseudo_label_loss",
    "psi_cross_entropy",
    "psi_entropy",
    "reverse_gradient",
    "s3vm_loss",
    "sgns_loss",
    "sgns_loss_from_scores",
    "smooth_hat_loss",
    "smooth_hinge_loss",
    "smooth_s3vm_loss",
    "square",
    "virtual_adversarial_loss",
    "virtual_adversarial_rows",
    "vote_confusion",
    "vote_log_likelihood",
    "weighted_hinge_loss",
    "weighted_log_loss",
    "xlogx",
    "yarowsky_objective",
]
