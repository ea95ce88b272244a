"""What each of PyTorch's operations means on the tape. Importing a family's file adds it to `table.py`."""

from samebits.torch.lowerings import activations as activations
from samebits.torch.lowerings import arithmetic as arithmetic
from samebits.torch.lowerings import factories as factories
from samebits.torch.lowerings import foreach as foreach
from samebits.torch.lowerings import functions as functions
from samebits.torch.lowerings import indexing as indexing
from samebits.torch.lowerings import movement as movement
from samebits.torch.lowerings import optimizers as optimizers
from samebits.torch.lowerings import ordering as ordering
from samebits.torch.lowerings import random as random
from samebits.torch.lowerings import reductions as reductions
from samebits.torch.lowerings import searching as searching
from samebits.torch.lowerings import view_stores as view_stores
