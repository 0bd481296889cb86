"""A random forest tuned by a genetic algorithm (Assiri 2021), and fast forest prediction."""
