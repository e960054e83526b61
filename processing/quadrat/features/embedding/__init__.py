"""Features from a pretrained vision model. Only `encoder` imports torch."""
