"""The model of the error: its sizes with their bounds, and how it changes with the data."""
