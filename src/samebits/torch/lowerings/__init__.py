"""What each of PyTorch's operations means on the tape. Importing a family's file adds it to `table.py`."""

from samebits.torch.lowerings import activations as activations
from samebits.torch.lowerings import arithmetic as arithmetic
from samebits.torch.lowerings import attention as attention
from samebits.torch.lowerings import convolutions as convolutions
from samebits.torch.lowerings import embeddings as embeddings
from samebits.torch.lowerings import factories as factories
from samebits.torch.lowerings import foreach as foreach
from samebits.torch.lowerings import functions as functions
from samebits.torch.lowerings import grid_sampling as grid_sampling
from samebits.torch.lowerings import indexing as indexing
from samebits.torch.lowerings import interpolation as interpolation
from samebits.torch.lowerings import losses as losses
from samebits.torch.lowerings import movement as movement
from samebits.torch.lowerings import norms as norms
from samebits.torch.lowerings import optimizers as optimizers
from samebits.torch.lowerings import ordering as ordering
from samebits.torch.lowerings import pooling as pooling
from samebits.torch.lowerings import products as products
from samebits.torch.lowerings import random as random
from samebits.torch.lowerings import recurrent as recurrent
from samebits.torch.lowerings import reductions as reductions
from samebits.torch.lowerings import searching as searching
from samebits.torch.lowerings import softmax as softmax
from samebits.torch.lowerings import view_stores as view_stores
