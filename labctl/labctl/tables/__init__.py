"""Tables from any lab: read one, find what its columns mean, and fit it."""
