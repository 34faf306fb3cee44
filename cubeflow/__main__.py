"""`python -m cubeflow`."""

from cubeflow.cli import run

if __name__ == "__main__":
    run()
