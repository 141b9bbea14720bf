"""The ledger in ConfigMaps: one small head that is rewritten, and pages that never change."""
