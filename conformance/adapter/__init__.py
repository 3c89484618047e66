"""The interface that an adapter implements, what it declares, and how it is found."""
