"""The network: backbones, heads, and what they predict."""
