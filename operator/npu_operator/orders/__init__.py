"""Carries out eviction orders and recovery's actions. Nothing here plans."""
