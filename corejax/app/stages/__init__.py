"""What each command does to an open run folder."""
