"""A backbone's features, computed or cached, and what is found from them."""
