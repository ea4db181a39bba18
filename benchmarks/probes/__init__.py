"""What runs inside a worker. A probe prepares a case and returns the function that measures it."""
