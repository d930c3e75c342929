"""What the bundled adapters share, and the comparison of the libraries that they adapt."""
