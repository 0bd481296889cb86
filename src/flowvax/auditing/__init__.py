"""Audits of data quality, and of a model's robustness to evasion and poisoning."""
