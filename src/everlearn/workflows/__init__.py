"""The public verbs: from settings to objects to results."""
