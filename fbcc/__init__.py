"""Continual clustering of images with forward-backward knowledge distillation."""

__version__ = "0.1.0"
