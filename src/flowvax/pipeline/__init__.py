"""From decoded rows to flows: one chain of stages, with drivers for files, live input and Dask."""
