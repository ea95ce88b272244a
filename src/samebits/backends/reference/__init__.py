"""The NumPy interpreter of validated IR, against which every other device is measured."""

from samebits.backends.reference.device import ReferenceDevice
from samebits.backends.reference.schedule import FORWARD, REVERSED, ThreadSchedule

__all__ = ["FORWARD", "REVERSED", "ReferenceDevice", "ThreadSchedule"]
