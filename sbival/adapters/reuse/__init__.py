"""Finding observed data elsewhere in a model, from values alone and for any model library."""
