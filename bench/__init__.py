"""Benchmarks and the chaos run. They use the product as a user would, through the sandbox."""
