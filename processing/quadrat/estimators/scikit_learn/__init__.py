"""scikit-learn estimator objects that are given from Python, stored with skops instead of pickle."""
