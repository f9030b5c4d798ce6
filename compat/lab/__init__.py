"""Real frameworks, real YARN, and the checks that run them."""
