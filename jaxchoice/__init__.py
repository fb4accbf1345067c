"""Discrete choice models on JAX: fit by likelihood or hit rate, and resample in batches.

Names are imported on first use, so that importing the package costs nothing. The stub beside this
file lists them, for type checkers and for the loader alike.
"""

import time

import lazy_loader

__version__ = "0.2.0"
_IMPORT_TIME = time.time()
"""A source file that changes after this time may differ from the code that runs."""

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
