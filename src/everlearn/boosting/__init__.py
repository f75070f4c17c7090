"""Choose and fit better features for a frozen encoder."""
