"""The process in which a kernel runs, with the harness as a library."""
