"""``make gpu-check``. Only the workers import torch, so nothing on the GPU can stop the rest."""
