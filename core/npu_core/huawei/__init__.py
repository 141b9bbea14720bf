"""Huawei's ConfigMap formats: bounded views of our state, for Huawei's components to read."""
