"""Scoring any classifier soundly, reporting on it, and watching it once it is in use."""
