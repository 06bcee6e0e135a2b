"""Routes between nodes, and transfers that compete for them."""
