"""Fits and calibrates a model on labelled or unlabelled flows."""
