"""Valid perturbations of flow records, searches for evasions, and robustness certificates."""
