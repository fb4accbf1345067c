"""Interoperation with scikit-learn: two estimators, and classifiers as rivals in a study."""
