"""Real instruments through QCoDeS. A rack is one subclass of `rack.Rack`; all else here is shared."""
