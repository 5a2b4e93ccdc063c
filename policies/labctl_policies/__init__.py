"""Pulse shapes, policy networks, their training, and GRAPE. All of it works on models and spends no shots."""
