"""From shots to a belief, and from a belief to the next shots."""
