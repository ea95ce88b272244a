"""`samebits demo`. Start reading at runoff.py."""
