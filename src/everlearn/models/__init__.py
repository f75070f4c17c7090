"""Networks with their preprocessing: from items to vectors."""
