"""Where truths and data come from."""
