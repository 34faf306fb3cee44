"""Where the tasks run."""
