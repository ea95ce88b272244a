"""The sections of a conformance run. A library joins with one module and one row in `_SECTIONS`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from samebits.locking import imported

# Each module has a function `trials()`, which yields `Case`s, and gives its name to a section.
_SECTIONS = {
    "language.ops": "f431bbe779c7b2f399169779aa3583136574509844b7ae53ddffeacac4267268",
    "language.laws": "293aa0aa956ce23ea3975f90f83d92902cf8f5286c5499f4ebb07e9a5de5f99b",
    "language.kernels": "0fbbb012db8796cda9f15a0f16397579808979d24386c243d1e87d6e3ad1f74f",
    "language.numerics": "4d548ec2a040fc0828ad4b1daf6c227e31a706465be8865d2d19c917841a8002",
    "language.grid": "3feb88339ad6f28a79d064b46ba1f42c8584a59d099f797570c3e496961ab336",
    "traced.programs": "3676a61c65ea4f9fceb85afde8cac26315775dcf785af4ba16544eae952e385f",
    "libraries.fft": "f44ff14c205142fffea102ab97b404c69529d83dcc0bef37be4dbc6173fea86c",
    "libraries.orthogonal": "f4d9cb656c8518c7d08b85553f31e9e1c3e4f0dbb1e20c3e0e34ecb2b48efea3",
    "libraries.solves": "f6b19b142c459a917b46644e180a0b7979ccb020af17a6128c6eedf4a89548ad",
    "language.complexes": "2fcbef7cc7faddfe0a34cb39e74ed6c65cbba4ffcde91d76eab94aa8c808729f",
    "language.vectors": "e0840313ba4f9db22eb40bb31ad727e4568d53269211d855fa25f69119c37c48",
    "libraries.products": "cb486ed804812bae3894b36469163273b38a3a9b0f259fb8feb4070292ca5200",
    "traced.fusion": "d43c04f26c7f16e36a54af109dc0d28c82d5a6ab21044fe83ad89cf74da2f97b",
    "libraries.formulas": "1b2dd7b938e237ea2fcc66a98f63f595479f4c4762f6372d95cd4a80fcfb94f1",
    "ode.ensembles": "024fbdde68779f21364a7acd9e640372c1ab2ba8c799527fd65d6f3309a5c003",
    "language.particles": "eb9d88ef9fbc023ebf9b890d2e199a52c7dd4e89f86be00e9e8de8286e7df503",
    "ode.models": "997024f2d66c4ef66fb2b5a3d1381daf8a3fdafd1807223f174cb028724b2694",
    "ode.stiff": "943895abe63fbb0cfb2609067738583497f20a45d5bd627533c16955ef1a251a",
    "traced.derivatives": "1cc4315b34683d234556a612a72e92990bdeee5644649fb2c87537b0c728bd47",
    "traced.adjoints": "601ef96e2228b4fb92748854d6d37df0ec2214a7ce62ca334b05d7c56dc5ae38",
    "libraries.graphs": "33cb4e9100d1940287956820e542d14189b017fd4b9826479a13b8ff4fd9ff7f",
}
_MODULES = {module.rpartition(".")[2]: module for module in _SECTIONS}
GOLDEN = {section: _SECTIONS[module] for section, module in _MODULES.items()}


class Case(NamedTuple):
    """`run` works on the default device. Its inputs must be the same on every machine: see `ir.samples`."""

    name: str
    run: Callable[[], Any]  # gives anything that `sb.fingerprint` takes
    judge: Callable[[Any], list[str]] = lambda _: []  # what is wrong with a result, by the trial's own lights


def trials_of(section: str) -> list[Case]:
    return list(imported(f"{__package__}.{_MODULES[section]}").trials())
