"""Pooling each truth with its draws, so that no test can tell them apart by their form alone."""
