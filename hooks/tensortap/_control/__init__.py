"""Decides when to record, for a PrecisionDebugger or for a script under `tensortap run`."""
