"""Tools that test users' programs, and this machine."""
