"""Random views of samples."""
