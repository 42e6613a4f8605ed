"""What must hold before uneven ranks show a wrong inference, and even ones a right one.

Each premise is a small function that yields a `Breach` if it is broken. `settling` runs them all,
makes the repairs that they offer, and gives the verdict.
"""
