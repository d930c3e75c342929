"""What several test files share. Fixtures are in tests/conftest.py."""
