"""The devices that run IR."""
