"""What each of PyTorch's operations means on the tape. Importing a family's file adds it to `table.py`."""
