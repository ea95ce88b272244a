"""Run many launches again and again, with no Python between them."""
