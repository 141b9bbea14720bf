"""Who had which chips and when: what is recorded, and the sums that are made of it."""
