"""What the results mean: findings, changes, history and notices."""
