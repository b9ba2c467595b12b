"""Episodes in Parquet files: `eval.record` writes them, and `dataset` reads them."""
