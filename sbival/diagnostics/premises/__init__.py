"""What must hold before uneven ranks mean that the inference is wrong, and even ones that it is not.

Each premise is a small function that yields a `Breach` if it is broken. `settling` runs them all,
makes the repairs that they offer, and gives the verdict.
"""
