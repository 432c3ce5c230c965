"""Measure an instrument: from calibration frames, a white target, or ordinary snapshots."""
