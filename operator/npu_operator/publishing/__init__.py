"""Keeps up to date the objects that Huawei's and Volcano's components read."""
