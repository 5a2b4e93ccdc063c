"""Devices. Routines may not import these."""
