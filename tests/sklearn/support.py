"""The scikit-learn model that equals a multinomial logit."""

import numpy as np
from sklearn.linear_model import LogisticRegression


def create_unpenalized_logit():
    return LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12)
