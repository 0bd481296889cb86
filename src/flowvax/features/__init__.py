"""Feature extraction: from flow rows to the input matrix of the detectors."""
