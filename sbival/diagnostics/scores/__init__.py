"""Score tests for wrong shapes and for errors that depend on the data."""
