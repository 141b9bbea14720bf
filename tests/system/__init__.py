"""Both daemons' real code in one process, on a virtual clock, in a model of a cluster.

A `Script` is a list of steps. `cluster.run` plays it while `checker` judges the twelve invariants.
Scripts are named in `scenarios`, or drawn from a seed in `scripts`. See CONTRIBUTING.md.
"""
