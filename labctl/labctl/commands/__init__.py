"""The command line's commands, by subject. Each is a thin call of the Python API."""
