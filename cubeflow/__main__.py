"""`python -m cubeflow`."""

from cubeflow.cli import main

if __name__ == "__main__":
    main()
