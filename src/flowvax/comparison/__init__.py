"""Comparing detectors under one protocol: the same splits, encoding and threshold rule."""
