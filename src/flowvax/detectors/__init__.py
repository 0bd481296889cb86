"""Classifiers and anomaly detectors that operate on encoded feature matrices."""
