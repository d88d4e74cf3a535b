"""Implements TrainerMon for any framework. docs/guides/monitor.md is its manual."""
