"""Turns the JSON of Kubernetes objects and health reports into typed values."""
