"""What is wrong with a failed run, in words and with a size. The verdict never depends on it."""
