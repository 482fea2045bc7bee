"""Builds the zoo, runs it under gpuwhy and scores the verdicts."""
