"""Inference: choosing a model and a method for each chain, and running them."""

from respre_domain.inference.predictor import Outcome, TargetPredictor

__all__ = ["Outcome", "TargetPredictor"]
