"""Tensors to scores. Nothing here knows of shards or datasets.

Shapes in comments: B questions, K options, T text rows, V video rows, E moments (subtitle lines,
meta sentences and boxes), d the joint width.
"""


class UnsuitableError(Exception):
    """An encoder or a setting that the model cannot work with. The message gives the remedy."""
