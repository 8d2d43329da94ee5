"""Classes to logs."""
