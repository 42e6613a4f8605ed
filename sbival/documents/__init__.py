"""What a result shows, and one function each for its text, its page and its JSON."""
