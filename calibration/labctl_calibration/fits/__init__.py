"""Curve fits on plain arrays. Bring-up and `labctl fit` share them."""
