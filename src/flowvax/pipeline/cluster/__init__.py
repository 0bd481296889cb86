"""The Dask driver of the pipeline, and sweeps of fits. Dask loads only when a cluster is used."""
