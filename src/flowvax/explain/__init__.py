"""Explanations of a model: reasons for alerts, discriminative features and a concept lattice."""
