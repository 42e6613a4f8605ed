"""From evidence to results: the findings, their remedies, and the words for both."""
