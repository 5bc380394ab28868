"""Compensation for channel, speaker and domain variability."""
