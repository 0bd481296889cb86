"""Detection metrics, confidence intervals and drift monitoring."""
