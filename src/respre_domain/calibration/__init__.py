"""Calibration: fitting a model's thresholds and confidences on labelled chains."""

from respre_domain.calibration.calibrator import calibrate

__all__ = ["calibrate"]
