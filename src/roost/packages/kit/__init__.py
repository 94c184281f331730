"""What runs inside a package's process. It needs only the standard library, from Python 3.8."""
