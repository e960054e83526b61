"""The `ensemble` classifier: a weighted mean of linear discriminants, kernel ridge regression and extra trees."""
