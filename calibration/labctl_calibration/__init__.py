"""The lab's state, and the routines that learn it from a `Device`. Each takes a state and returns a new one."""
