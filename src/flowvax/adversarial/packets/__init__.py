"""How the meter of each research format computes its columns when packets are added."""
