"""The string keys of a problem's arrays, with their shapes in a block and their readers.

The strings enter checkpoint digests, so they must not change. Where the unit is a person, each
per-task array has the shape (..., tasks, B) in place of (..., B).
"""

from typing import Final

# Read by the backend for every model.
COUNT: Final = "count"
"""(B,), required: each unit's frequency. It is 0 in padding; a resample replaces it."""
WEIGHT: Final = "weight"
"""(B,), required: each unit's sampling weight. Replicate weights replace it."""

# The design, read by `Kernel`.
ATTRIBUTES: Final = "attributes"
"""(attributes, J, B): the terms with one coefficient for all slots."""
VARIABLES: Final = "variables"
"""(variables, B): the terms with one coefficient for each of `Kernel.specific_slots`."""
OFFSET: Final = "offset"
"""(J, B): added to the linear predictor with a coefficient of 1."""

# Discrete outcomes.
CHOSEN: Final = "chosen"
"""(outcomes, B): booleans, or shares that sum to 1. Read by the default methods of `Family`."""
AVAILABLE: Final = "available"
"""(J, B) booleans: the slots that a task offers. Read by choice families and penalties."""
RANK: Final = "rank"
"""(J, B): each slot's rank, from 1. Read by the ranked logit."""
WORST: Final = "worst"
"""(J, B) booleans: the slot chosen as worst. Read by the best-worst family."""

# Continuous outcomes, read by the regression families.
OUTCOME: Final = "outcome"
"""(B,): the observed value."""
LOWER: Final = "lower"
"""(B,): the lower censoring, truncation or interval limit."""
UPPER: Final = "upper"
"""(B,): the upper censoring, truncation or interval limit."""
LOG_OUTCOME: Final = "log_outcome"
"""(B,): the logarithm of a duration."""
EVENT: Final = "event"
"""(B,): whether a duration ended with the event, as opposed to being censored."""

# Consumption, read by the MDCEV family.
QUANTITY: Final = "quantity"
"""(J, B): the amount of each good, including any outside good."""
PRICE: Final = "price"
"""(J, B): the unit prices."""
BUDGET: Final = "budget"
"""(B,): the total expenditure."""

# Read by stages.
SCALE_LEVEL: Final = "scale_level"
"""(B,): the index of each task's scale group."""
CORRECTION: Final = "correction"
"""(J, B): the utility correction of a sampled choice set."""
READABLE: Final = "readable"
"""(J, B) booleans: the cells whose columns a user-defined utility may read."""

# Read by mixtures, where the unit is a person.
TASK_COUNT: Final = "task_count"
"""(tasks, B): each task's frequency within its person, 0 in padding. Read by `sum_over_tasks`."""
GIVEN_COUNT: Final = "given_count"
"""(tasks, B): the frequencies of the training tasks on which a test score is conditioned."""
DRAW_SET: Final = "draw_set"
"""(B,): each person's index into `DRAWS`."""
DRAWS: Final = "draws"
"""(sets, random parameters, draws): a constant, so it has no unit axis."""
GIVEN_PREFIX: Final = "earlier/"
"""The prefix of the keys of the given tasks' arrays, and of the proposals that suit them."""
MEMBERSHIP: Final = "membership"
"""(variables, B): the terms of a latent class model's membership probabilities."""
COVARIATES: Final = "covariates"
"""(covariates, B): the terms of a hierarchical model's population means, or of latent variables."""
INDICATORS: Final = "indicators"
"""(indicators, B): a hybrid model's answers, as numbers or as indices of levels."""
INDICATOR_MASK: Final = "indicator_mask"
"""(indicators, B) booleans: the answers that are not missing."""
INTRA_NODES: Final = "intra_nodes"
"""(coefficients, nodes): a constant, the quadrature rule of the variation between tasks."""
INTRA_LOG_WEIGHTS: Final = "intra_log_weights"
"""(nodes,): a constant, the log weights of `INTRA_NODES`."""

# Adaptive importance sampling, of K integrals in D dimensions for each unit.
NODE_SEED: Final = "node_seed"
"""(B,) uint32: the seed of each unit's draws. A problem is adaptive if it has this array."""
NODE_POINTS: Final = "node_points"
"""(D, points) uint32: a constant, the Sobol points that each unit shifts by its seed."""
NODE_LATTICE: Final = "node_lattice"
"""(D, points) uint32: an optional constant, the lattice that replaces them in the likelihood."""
DRAW_LIMITS: Final = "draw_limits"
"""(2,): a constant, the fewest and the most draws of a unit."""
DRAW_COUNT: Final = "draw_count"
"""(B,): each unit's number of draws."""
NODE_CENTER: Final = "node_center"
"""(K, D, B): the proposals' centers, without their drift."""
NODE_DRIFT: Final = "node_drift"
"""(K, D, parameters, B): the centers' derivatives, so that narrow proposals follow the point."""
NODE_ROOT: Final = "node_root"
"""(K, D, D, B): square roots, with orthogonal columns, of the proposals' covariances."""
NODES: Final = "nodes"
"""(B, K, D, draws): values of the standard normal noise, which exist only inside a program."""
NODE_LOG_WEIGHTS: Final = "node_log_weights"
"""(B, K, draws): the log importance weights of `NODES`."""
