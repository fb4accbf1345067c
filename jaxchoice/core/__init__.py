"""The contract between models and solvers: `Family`, `Kernel`, `Parameter` and `Problem`.

Shapes are written with J for slots, B for the units of a block, K for free parameters and R for
the rows of a batch. Units are always the last axis.
"""
