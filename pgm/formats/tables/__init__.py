"""Files of rows: CSV and Parquet."""
