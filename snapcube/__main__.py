from snapcube.cli import run

run()
