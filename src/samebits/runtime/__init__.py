"""Devices, arrays and launches: all that stands between a user's call and a back end."""
