"""Several processes on one job. With one process, everything here does nothing."""
