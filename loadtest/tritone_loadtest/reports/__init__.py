"""Turns a run's records into figures, tables and pages."""
