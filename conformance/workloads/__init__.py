"""In a rank: the workloads. These files need only torch and each other, so that a script can be made of them."""
