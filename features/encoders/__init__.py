"""Frozen, pretrained encoders, and where their files come from."""
