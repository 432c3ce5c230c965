"""Linear operators from cubes to snapshots. ``base.LinearMap`` says what each one offers."""
