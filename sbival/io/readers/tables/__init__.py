"""Tables in text or Parquet: reading their cells, and arranging those as draws or truths."""
