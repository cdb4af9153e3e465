"""The files that Salt loads. Its `salt.loader` entry point finds them in the folders beside this file."""
