"""Immune detectors evolved from benign rows alone (Aziz et al. 2012)."""
