"""The baselines that work on word vectors: dot product, MLP, DMM and discriminative."""
