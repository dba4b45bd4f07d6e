"""Calibration and class shares, for every learner that needs them."""
