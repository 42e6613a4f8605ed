"""The results that users get, each of which says how it is shown."""
