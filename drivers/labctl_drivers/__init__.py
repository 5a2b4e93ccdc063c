"""The `Device` protocol, the meter that wraps every device, and the back ends."""
