"""Making components on a Dask cluster."""
