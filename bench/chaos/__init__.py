"""A seeded run of jobs, faults and crashes on the real control plane."""
