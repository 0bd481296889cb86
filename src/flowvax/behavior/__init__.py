"""Detecting what a host does over hours: conversations, the site baseline, detectors, ranking."""
