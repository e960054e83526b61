"""What is predicted: the `Target` protocol, and its implementations for classification and regression."""
