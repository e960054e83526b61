"""Regressors: estimators with one score, which is the predicted value."""
