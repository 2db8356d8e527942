"""Acceleration of the LM. transformers' modules still run, and results change only by rounding."""

from qspt.slm.kernels.switch import compile_layers, lean_kernels, training_kernels

__all__ = ["compile_layers", "lean_kernels", "training_kernels"]
