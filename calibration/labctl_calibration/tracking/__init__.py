"""track: keep a gate on target while the chip drifts."""
