"""Whole training steps, beside a plain PyTorch trainer. Needs the ``train`` extra."""
