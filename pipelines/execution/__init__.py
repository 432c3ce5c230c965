"""Run a job over captures and tiles: in memory, lazily, or into a store that resumes."""
