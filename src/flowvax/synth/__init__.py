"""Synthetic rows from a conditional GAN, their quality metrics, and oversampling with them."""
