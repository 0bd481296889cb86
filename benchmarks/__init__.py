"""The benchmarks behind every measured figure in the docs. `python -m benchmarks` lists them."""
