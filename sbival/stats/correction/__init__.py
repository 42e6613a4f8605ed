"""The model of the error, turned into a map that takes it out of new draws."""
