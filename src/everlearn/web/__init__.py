"""Pages. They display what workflows give them."""
