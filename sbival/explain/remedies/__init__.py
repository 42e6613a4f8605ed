"""Finding the cause of a failure, and saying how to cure it."""
