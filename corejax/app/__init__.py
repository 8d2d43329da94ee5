"""The application: the run folder and its stages, the pages, and the command line."""
